"""Saves a preset's first update on cartpole as an XLA program, with its inputs and the CPU's metrics.

    .venv/bin/python scripts/export_update.py tuned tuned.npz

`run_update_on_jax.py` runs the file on a machine that has an accelerator and JAX, and needs no TensorFlow.
"""

import hashlib
import sys
from collections.abc import Sequence

import numpy as np

from pisac import launch, seeds
from pisac.config import sources
from pisac.storage.run_dir import RunDir

SETTINGS = [
    "precision='float32'",
    "initial_collect_frames=400",
    "initial_feature_step=0",
    "replay_buffer_capacity=1000",
]


def fixed_noise(name: str, shape: Sequence[int], kind: str = "normal") -> np.ndarray:
    """Takes the place of the update's noise, since XLA and TensorFlow draw different numbers from one seed."""
    generator = seeds.generator(0, name)
    return getattr(generator, kind)(size=tuple(shape)).astype(np.float32)


def without_copies(program: bytes) -> bytes:
    """JAX 0.11 refuses XLA's `copy`. A reshape to the same shape means the same."""
    from tensorflow.compiler.xla.service import hlo_pb2

    module = hlo_pb2.HloModuleProto.FromString(program)
    for computation in module.computations:
        for instruction in computation.instructions:
            if instruction.opcode == "copy":
                instruction.opcode = "reshape"
    return module.SerializeToString()


def main(preset: str, path: str) -> None:
    launch.load_tensorflow()
    import tensorflow as tf

    from pisac.agent import variables
    from pisac.training import start

    config = sources.from_command("cartpole-swingup", [preset], SETTINGS, seed=0)
    with start.prepare(RunDir("."), config) as made:
        for _ in range(made.plan.collected_before(0)):
            made.source.collector.step()
        learner, batch = made.learner, made.sampler.batch(0)
        learner.noise = fixed_noise
        learner.graph.cache_clear()
        on_cpu = learner.graph(with_agent=True, with_objectives=True)
        learner.xla = True
        learner.graph.cache_clear()
        compiled = learner.graph(with_agent=True, with_objectives=True)

        # The program takes the batch, then what the graph has captured: the variables, and a few constants.
        tensors = [tf.convert_to_tensor(array) for array in tf.nest.flatten(batch.arrays())]
        values = {id(variable.handle): variable for variable in variables.named(learner).values()}
        captured = [values.get(id(each), each) for each in compiled.traced.captured_inputs]
        inputs = [np.asarray(each.numpy()) for each in (*tensors, *captured)]
        program = compiled._compiler.experimental_get_compiler_ir(*tensors)("hlo_serialized")
        metrics = on_cpu(batch.arrays()).metrics

    # Targets and Adam's moments start as copies and zeros, so each distinct array is stored once.
    keys = [hashlib.sha1(repr((each.shape, each.dtype)).encode() + each.tobytes()).hexdigest() for each in inputs]
    np.savez_compressed(
        path,
        program=np.frombuffer(without_copies(program), np.uint8),
        inputs=keys,
        names=compiled.metric_names,
        expected=[metrics[name] for name in compiled.metric_names],
        **dict(zip(keys, inputs)),
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
