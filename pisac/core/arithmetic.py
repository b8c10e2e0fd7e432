"""Counts the arithmetic in a traced graph, and measures how fast this machine does such arithmetic."""

import time

import tensorflow as tf

_MATRIX_SIZE, _TRIALS = 1024, 8


def _flops_of(op: tf.Operation) -> int:
    """Floating-point operations of a matrix product or a convolution, and 0 for any other op."""
    if op.type in ("MatMul", "BatchMatMulV2"):
        is_transposed = op.get_attr("transpose_a" if op.type == "MatMul" else "adj_x")
        results, terms = op.outputs[0].shape.num_elements(), op.inputs[0].shape[-2 if is_transposed else -1]
    elif op.type in ("Conv2D", "Conv2DBackpropInput", "Conv2DBackpropFilter"):
        # Each gradient costs as much as the convolution itself.
        maps = op.outputs[0] if op.type == "Conv2D" else op.inputs[2]
        kernel = op.outputs[0] if op.type == "Conv2DBackpropFilter" else op.inputs[1]
        results, terms = maps.shape.num_elements(), kernel.shape[:3].num_elements()
    else:
        return 0
    return 2 * (results or 0) * (terms or 0)


def flops(graph: tf.Graph) -> int:
    """Those of the ops that the outputs and the variables depend on. Ops within loops are not counted."""
    needed, waiting = set(), [*(tensor.op for tensor in graph.outputs), *graph.control_outputs]
    while waiting:
        op = waiting.pop()
        if op not in needed:
            needed.add(op)
            waiting += [*(tensor.op for tensor in op.inputs), *op.control_inputs]
    return sum(map(_flops_of, needed))


def matrix_rate() -> float:
    """Floating-point operations per second in a large float32 matrix product, on the threads that one op gets."""
    matrix, seconds = tf.ones([_MATRIX_SIZE, _MATRIX_SIZE]), []
    for _ in range(_TRIALS):
        began = time.perf_counter()
        float(tf.matmul(matrix, matrix)[0, 0])  # Reading the result waits for a GPU.
        seconds.append(time.perf_counter() - began)
    return 2 * _MATRIX_SIZE**3 / min(seconds)
