"""PI-SAC: Soft Actor-Critic from pixels with a predictive-information objective."""

import importlib
import os
import platform
from typing import Any

# Read by TensorFlow's C++ side when it loads, which otherwise warns about CUDA on every CPU machine.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
if platform.machine() == "x86_64":
    # TensorFlow leaves oneDNN off on CPUs without AVX-512, where its convolutions are faster too.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")

import gym_notices.notices  # noqa: E402

import pisac.config.settings  # noqa: E402, F401  (registers train_pisac.train_eval with gin)
from pisac import compat  # noqa: E402

compat.before_tensorflow()

# tf-agents imports the retired Gym, which prints a notice about a library that our users never call.
gym_notices.notices.notices.clear()

__version__ = "0.2.0"
__all__ = [
    "InputError",
    "RunFailed",
    "load_encoder",
    "load_environment",
    "load_policy",
    "load_results",
    "load_scores",
    "train_eval",
]

_HOMES = {
    "InputError": "pisac.errors",
    "RunFailed": "pisac.errors",
    "load_encoder": "pisac.analysis.stored",
    "load_environment": "pisac.analysis.stored",
    "load_scores": "pisac.report.runs",
    "load_policy": "pisac.analysis.stored",
    "load_results": "pisac.storage.results",
    "train_eval": "pisac.train_pisac",
}


def __getattr__(name: str) -> Any:
    """Imports on first use, so that commands which need no TensorFlow start at once."""
    if name not in _HOMES:
        raise AttributeError(f"module 'pisac' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
