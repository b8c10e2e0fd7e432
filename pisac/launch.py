"""Trains one run for a command, and says where its results are. TensorFlow loads only once the folder is accepted."""

import gc
import importlib
import shlex
import sys
from pathlib import Path
from typing import Any

from pisac.config.sources import Config
from pisac.errors import announce
from pisac.storage import finish, results
from pisac.storage.run_dir import RunDir


def load_tensorflow(quiet: bool = False) -> None:
    """Imports TensorFlow, and hides its objects from the garbage collector, which saves seconds."""
    if "tensorflow" not in sys.modules:
        if not quiet:
            announce("Loading TensorFlow")
        gc.disable()
        importlib.import_module("pisac.training.start")
        gc.freeze()
        gc.enable()


def train(root_dir: str | Path, config: Config, labels: dict[str, Any] | None = None) -> None:
    folder = RunDir(root_dir)
    folder.check_is_run_or_empty()
    if not config.get("episodes") and finish.was_finished_by(folder, config.digest()):  # Episodes may have changed.
        print("This run is already finished, and nothing was changed. A larger --frames extends it.")
    else:
        load_tensorflow()
        from pisac.training import start

        start.train(root_dir, config, labels=labels)
    record = folder.read_record()
    step = record[results.axis(record)]
    print(f"Final return: {record['latest_return']:.1f} after {step:,} {results.unit(record)}")
    print(f"  curves  {folder.eval_csv} and {folder.train_csv.name}")
    print(f"          tensorboard --samples_per_plugin images=100 --logdir {shlex.quote(str(folder.root))}")
    for name, path in (("images", folder.images), ("video", folder.video(step))):
        if path.exists():
            print(f"  {name:<8}{path}")
