"""Whether a finished run is still whole."""

from pisac.errors import InputError
from pisac.storage import checkpoints, logs, snapshots
from pisac.storage.run_dir import RunDir


def check_files(folder: RunDir) -> None:
    present = {path.name: path.exists() for path in (folder.config, folder.eval_csv, folder.train_csv)}
    present |= {"checkpoints/": bool(checkpoints.listing(folder.checkpoints))}
    present |= {"snapshots/": bool(snapshots.available(folder))}
    if lost := [name for name, there in present.items() if not there]:
        raise InputError(f"{folder.root} has lost {', '.join(lost)}. Restore them from a copy, or choose a new folder.")
    state = checkpoints.read_newest(folder.checkpoints)[1].state
    logs.of_run(folder, state["recorder"], state["frames"])


def was_finished_by(folder: RunDir, command: str) -> bool:
    """Whether this very command, by its config's digest, ran to the end here. That needs no TensorFlow to tell."""
    record = folder.read_record() if folder.record.exists() and not folder.is_locked() else {}
    if finished := (record.get("status"), record.get("command")) == ("finished", command):
        check_files(folder)
    return finished
