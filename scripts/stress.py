"""Two checks that take too long for the tests: `.venv/bin/python scripts/stress.py kills|long`.

kills: kills debug runs at random moments, and compares each finished one with an unbroken run.
long:  watches memory and the time per save in a debug run of ten times the usual length.
"""

import csv
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

KILLS = 50
SETTINGS = ["replay_buffer_capacity=100", "checkpoint_env_interval=20"]


def _start(folder: Path) -> subprocess.Popen:
    arguments = ["train", "cartpole-swingup", "--config=debug", "--seed=0", "--frames=4000", f"--root_dir={folder}"]
    command = [sys.executable, "-m", "pisac", *arguments, *(f"--set={text}" for text in SETTINGS)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def _outputs(folder: Path) -> list:
    logs = [
        {key: value for key, value in row.items() if "second" not in key}
        for name in ("eval.csv", "train.csv")
        for row in csv.DictReader((folder / name).read_text().splitlines())
    ]
    return [logs, {path.name: path.read_bytes() for name in ("images", "videos") for path in (folder / name).iterdir()}]


def kills(root: Path) -> None:
    _start(root / "unbroken").communicate()
    generator, killed, runs, different = random.Random(0), 0, 0, 0
    while killed < KILLS:
        runs += 1
        while True:
            process = _start(root / str(runs))
            assert process.stdout is not None
            process.stdout.readline()  # Before its first line, a run has touched no file.
            try:
                process.communicate(timeout=generator.uniform(0, 3) if killed < KILLS else None)
                break
            except subprocess.TimeoutExpired:
                process.kill()
                process.communicate()
                killed += 1
        different += process.returncode != 0 or _outputs(root / str(runs)) != _outputs(root / "unbroken")
    print(f"{killed} kills in {runs} runs; {different} runs differ from the unbroken one")
    sys.exit(bool(different))


def long(root: Path) -> None:
    from pisac.config import sources
    from pisac.training import session, trainer

    saves = []

    class Watched(trainer.Trainer):
        def save(self) -> None:
            start = time.perf_counter()
            super().save()
            saves.append((time.perf_counter() - start, psutil.Process().memory_info().rss))

    session.run(root, sources.from_command("cartpole-swingup", ["debug"], SETTINGS, seed=0, frames=12_000), Watched)
    for tenth in range(10):
        seconds, memory = zip(*saves[tenth * len(saves) // 10 : (tenth + 1) * len(saves) // 10])
        print(f"tenth {tenth + 1}: {1000 * statistics.median(seconds):.0f} ms per save, {max(memory) / 1e6:.0f} MB")


if __name__ == "__main__":
    if sys.argv[1:] not in (["kills"], ["long"]):
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        {"kills": kills, "long": long}[sys.argv[1]](Path(scratch))
