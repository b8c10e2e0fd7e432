"""All that differs on Python 3.12 and 3.13, where TensorFlow is newer than tf-agents and gin expect."""

import ctypes
import os
import sys
import types
from typing import Any

NEWER = sys.version_info >= (3, 12)


def before_tensorflow() -> None:
    if NEWER:
        os.environ.setdefault("TF_USE_LEGACY_KERAS", "1")  # tf-agents is built on Keras 2.


def after_tf_agents() -> None:
    """Makes tf-agents sample bytes below 255. It would add 1 to that bound, which overflows in NumPy 2."""
    if NEWER:
        from tf_agents.specs import tensor_spec

        sample = tensor_spec.sample_bounded_spec

        def below_255(spec: Any, *arguments: Any, **options: Any) -> Any:
            if spec.dtype.name == "uint8":
                spec = tensor_spec.BoundedTensorSpec(spec.shape, spec.dtype, spec.minimum, spec.maximum.clip(0, 254))
            return sample(spec, *arguments, **options)

        tensor_spec.sample_bounded_spec = below_255


def before_import(module: str) -> None:
    """Stubs the removed `tf.estimator`, which `gin.tf` needs. The authors' gin files import that."""
    if NEWER and module.startswith("gin.tf"):
        import tensorflow as tf

        if not hasattr(tf, "estimator"):
            tf.estimator = types.SimpleNamespace(SessionRunHook=tf.compat.v1.train.SessionRunHook)


def before_drawing(libraries: list[str]) -> None:
    """Binds Mesa to its own LLVM. It would otherwise call the one that TensorFlow 2.20 exports, and crash."""
    for library in libraries if NEWER else ():
        ctypes.CDLL(library, os.RTLD_DEEPBIND)
