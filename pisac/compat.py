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
    """A network makes its weights on a sampled input. tf-agents samples bytes up to 255 + 1, which NumPy 2 wraps."""
    if NEWER:
        from tf_agents.specs import tensor_spec

        sample = tensor_spec.sample_bounded_spec

        def below_255(spec: Any, *arguments: Any, **options: Any) -> Any:
            if spec.dtype.name == "uint8":
                spec = tensor_spec.BoundedTensorSpec(spec.shape, spec.dtype, spec.minimum, spec.maximum.clip(0, 254))
            return sample(spec, *arguments, **options)

        tensor_spec.sample_bounded_spec = below_255


def before_import(module: str) -> None:
    """gin's TensorFlow names, which the authors' gin files import, subclass a hook of the removed `tf.estimator`."""
    if NEWER and module.startswith("gin.tf"):
        import tensorflow as tf

        if not hasattr(tf, "estimator"):
            tf.estimator = types.SimpleNamespace(SessionRunHook=tf.compat.v1.train.SessionRunHook)


def before_drawing(libraries: list[str]) -> None:
    """TensorFlow 2.20 exports an LLVM of its own, into which Mesa's would call, and crash."""
    for library in libraries if NEWER else ():
        ctypes.CDLL(library, os.RTLD_DEEPBIND)
