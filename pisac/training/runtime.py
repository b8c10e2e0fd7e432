"""TensorFlow's process-wide set-up: threads and GPU memory."""

import contextlib
import logging
import os

import tensorflow as tf

from pisac import machine


def start(threads: int) -> None:
    """Sets TensorFlow up, unless the caller has already used it.

    Each op runs on one thread, and the threads work on different ops: on the encoder's chunks and passes. That is
    faster than splitting every op among them. TF_NUM_INTRAOP_THREADS overrides it.
    """
    tf.get_logger().setLevel(logging.ERROR)
    with contextlib.suppress(RuntimeError):
        for gpu in tf.config.list_physical_devices("GPU"):
            tf.config.experimental.set_memory_growth(gpu, True)
    with contextlib.suppress(RuntimeError):
        tf.config.threading.set_inter_op_parallelism_threads(threads)
        tf.config.threading.set_intra_op_parallelism_threads(int(os.environ.get("TF_NUM_INTRAOP_THREADS", 1)))


def threads() -> int:
    return tf.config.threading.get_inter_op_parallelism_threads() or machine.cores()


def threads_per_op() -> int:
    return tf.config.threading.get_intra_op_parallelism_threads() or machine.cores()


def gpu_names() -> list[str]:
    gpus = tf.config.list_physical_devices("GPU")
    return [tf.config.experimental.get_device_details(gpu).get("device_name", gpu.name) for gpu in gpus]
