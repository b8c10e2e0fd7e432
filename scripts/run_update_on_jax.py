"""Runs the updates that `export_update.py` saved on JAX's first device, compares their metrics, and times them.

python scripts/run_update_on_jax.py paper.npz tuned.npz
"""

import statistics
import sys
import time

import jax
import numpy as np
from jax.extend import backend, mlir

CALLS = 30


def run(path: str) -> None:
    saved, device = np.load(path), jax.devices()[0]
    module = mlir.hlo_to_stablehlo(saved["program"].tobytes())
    options = backend.get_compile_options(num_replicas=1, num_partitions=1)
    program = device.client.compile_and_load(module, [device], options)
    inputs = [jax.device_put(saved[key]) for key in saved["inputs"]]

    seconds = []
    for _ in range(CALLS):
        copies = jax.block_until_ready([each.copy() for each in inputs])  # The program overwrites its variables.
        began = time.perf_counter()
        outputs = jax.block_until_ready(program.execute(copies))
        seconds.append(time.perf_counter() - began)

    print(f"{path} on {device.device_kind}: {1000 * statistics.median(seconds):.2f} ms an update")
    for name, expected, found in zip(saved["names"], saved["expected"], np.asarray(outputs[0]), strict=True):
        if "loss" in name.lower() or name.startswith("GradientNorms"):
            print(f"  {name:<28}CPU {expected:<12.6g} here {found:<12.6g} off by {abs(found / expected - 1):.1e}")


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)  # Step counters are int64.
    for path in sys.argv[1:]:
        run(path)
