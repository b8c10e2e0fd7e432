"""Two checks that take too long for the tests: `.venv/bin/python scripts/stress.py kills|long`.

kills: kills debug runs at random moments, and compares each finished one with an unbroken run.
long:  watches memory and the time per save in a debug run of ten times the usual length, with a full replay.
"""

import csv
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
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


def _latest_checkpoint(folder: Path) -> str:
    return max((path.name for path in folder.glob("checkpoints/*.npz")), default="0-0")


def kills(root: Path) -> None:
    _start(root / "unbroken").communicate()
    generator, runs, different = random.Random(0), 0, 0
    killed_after: list[int] = []  # The agent step of the latest checkpoint, at each kill.
    while len(killed_after) < KILLS:
        runs += 1
        folder = root / str(runs)
        while True:
            before, process = _latest_checkpoint(folder), _start(folder)
            assert process.stdout is not None
            process.stdout.readline()  # Before its first line, a run has touched no file.
            # Restoring and compiling take seconds, so most kills wait for progress, or few would land in training.
            wait_for_progress = generator.random() < 0.8
            while wait_for_progress and _latest_checkpoint(folder) == before and process.poll() is None:
                time.sleep(0.01)
            try:
                process.communicate(timeout=generator.uniform(0, 1) if len(killed_after) < KILLS else None)
                break
            except subprocess.TimeoutExpired:
                process.kill()
                process.communicate()
                killed_after.append(int(_latest_checkpoint(folder).partition("-")[0]))
        different += process.returncode != 0 or _outputs(folder) != _outputs(root / "unbroken")
    print(f"{KILLS} kills, after the checkpoints of agent steps {killed_after}")
    print(f"{different} of {runs} runs differ from the unbroken one")
    sys.exit(bool(different))


def long(root: Path) -> None:
    from pisac.config import sources
    from pisac.training import run, start

    saves = []

    def watched(self: run.Run, save: Callable = run.Run.save) -> None:
        began = time.perf_counter()
        save(self)
        saves.append((time.perf_counter() - began, psutil.Process().memory_info().rss))

    run.Run.save = watched
    start.train(root, sources.from_command("cartpole-swingup", ["debug"], SETTINGS[:1], seed=0, frames=12_000))
    for tenth in range(10):
        seconds, memory = zip(*saves[tenth * len(saves) // 10 : (tenth + 1) * len(saves) // 10])
        print(f"tenth {tenth + 1}: {1000 * statistics.median(seconds):.0f} ms per save, {max(memory) / 1e6:.0f} MB")


if __name__ == "__main__":
    if sys.argv[1:] not in (["kills"], ["long"]):
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        {"kills": kills, "long": long}[sys.argv[1]](Path(scratch))
