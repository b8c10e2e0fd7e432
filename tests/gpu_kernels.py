"""Which ops a GPU could run on uint8, as far as this build of TensorFlow tells without one."""

import tensorflow as tf
from tensorflow.python.framework import kernels


def ops_on_bytes(function):
    operations = tf.function(function, autograph=False).get_concrete_function().graph.get_operations()
    return {op.type for op in operations if op.outputs and op.outputs[0].dtype == tf.uint8}


def lacking_a_gpu_kernel(op_names):
    def takes_bytes(kernel):
        limits = [limit for limit in kernel.constraint if limit.name in ("T", "dtype", "Tparams")]
        on_gpu = kernel.device_type in ("GPU", "DEFAULT")
        return on_gpu and all(tf.uint8.as_datatype_enum in limit.allowed_values.list.type for limit in limits)

    if not tf.test.is_built_with_cuda():
        return []
    return [name for name in op_names if not any(map(takes_bytes, kernels.get_registered_kernels_for_op(name).kernel))]
