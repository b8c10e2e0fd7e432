"""TensorFlow's process-wide set-up: threads and devices."""

import contextlib
import logging
import os
import re

import tensorflow as tf

from pisac import machine
from pisac.errors import InputError

_MOST_LOGICAL_CPUS = 8  # Each has its own copy of the encoders' ops to compile.


def start(threads: int, devices: int = 1) -> None:
    """Sets TensorFlow up, unless the caller has already used it.

    Each op runs on one thread, and the threads work on different ops: on the encoder's chunks and passes. That is
    faster than splitting every op among them. TF_NUM_INTRAOP_THREADS overrides it.
    """
    tf.get_logger().setLevel(logging.ERROR)
    if devices > max(_MOST_LOGICAL_CPUS, len(tf.config.list_physical_devices("GPU"))):
        raise InputError(
            f"num_devices={devices} is more than this machine has GPUs. Without them the limit is {_MOST_LOGICAL_CPUS}."
        )
    with contextlib.suppress(RuntimeError):
        for gpu in tf.config.list_physical_devices("GPU"):
            tf.config.experimental.set_memory_growth(gpu, True)
        tf.config.set_visible_devices(tf.config.get_visible_devices("GPU")[:devices], "GPU")
        if devices > 1 and not gpu_names():
            cpu = tf.config.list_physical_devices("CPU")[0]
            tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * devices)
    with contextlib.suppress(RuntimeError):
        tf.config.threading.set_inter_op_parallelism_threads(threads)
        tf.config.threading.set_intra_op_parallelism_threads(int(os.environ.get("TF_NUM_INTRAOP_THREADS", 1)))


def strategy(count: int) -> tf.distribute.Strategy | None:
    """A strategy that spreads work over that many GPUs, or over logical CPUs if there is no GPU."""
    if count == 1:
        return None
    kind = "GPU" if gpu_names() else "CPU"
    found = tf.config.list_logical_devices(kind)
    if len(found) < count:
        raise InputError(
            f"num_devices={count}, but TensorFlow has {len(found)} of the kind {kind}. Lower it, show the run more "
            "cards with CUDA_VISIBLE_DEVICES, or start it in a process that has not used TensorFlow yet."
        )
    return tf.distribute.MirroredStrategy(found[:count], tf.distribute.ReductionToOneDevice())


def threads() -> int:
    return tf.config.threading.get_inter_op_parallelism_threads() or machine.cores()


def threads_per_op() -> int:
    return tf.config.threading.get_intra_op_parallelism_threads() or machine.cores()


def gpu_names() -> list[str]:
    gpus = tf.config.get_visible_devices("GPU")
    return [tf.config.experimental.get_device_details(gpu).get("device_name", gpu.name) for gpu in gpus]


def device_name() -> str:
    return ", ".join(gpu_names()) or machine.cpu_name()


def warnings() -> list[str]:
    """Warnings about the GPU, which stand in for TensorFlow's own hidden notices."""
    gpus = tf.config.get_visible_devices("GPU")
    if machine.gpus() and not gpus:
        return ["A GPU is present, but TensorFlow cannot use it, and this run trains on the CPU. Try `pisac doctor`."]
    built = tf.sysconfig.get_build_info().get("cuda_compute_capabilities", ())
    newest = max((int(re.sub(r"\D", "", name)) // 10 for name in built if name.startswith("sm_")), default=0)
    return [
        f"This TensorFlow has no native code for {name}, so its first start compiles for minutes, or fails with "
        "CUDA_ERROR_INVALID_PTX. PISAC_PYTHON=python3.12 brings a newer TensorFlow."
        for gpu, name in zip(gpus, gpu_names())
        if tf.config.experimental.get_device_details(gpu).get("compute_capability", (0, 0))[0] > newest
    ]
