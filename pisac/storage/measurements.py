"""What `eval` and `inspect` measure of a snapshot, kept as JSON in `measurements/` beside the run."""

import dataclasses
import hashlib
import json
import math
from pathlib import Path
from typing import Any

from pisac import naming
from pisac.errors import InputError
from pisac.storage import files
from pisac.storage.ledger import Ledger
from pisac.storage.run_dir import RunDir

FOLDER = "measurements"
_OWNER = "measurement"


@dataclasses.dataclass(frozen=True)
class Measurement:
    kind: str  # 'returns' or 'probes'
    run: str  # Its folder, in full.
    condition: str
    frames: int  # The snapshot's.
    options: dict[str, Any]  # All else that the values depend on.
    values: dict[str, list[float]] = dataclasses.field(default_factory=dict)  # By episode, or by dimension.

    def path(self, out: Path | None) -> Path:
        """Where the measurement is kept: beside its run, or in a folder for that run under `out`."""
        run = Path(self.run)
        whole_path = hashlib.sha256(bytes(run)).hexdigest()[:6]
        place = run if out is None else out / naming.folder_name([run.parent.name, run.name, whole_path])
        named = [f"{key}{self.options[key]}" for key in ("seed", "episodes") if self.options.get(key) is not None]
        return place / FOLDER / f"{naming.folder_name([self.kind, self.condition, *named])}_{self.frames:09d}.json"

    def stored(self, out: Path | None) -> "Measurement | None":
        """The same measurement with its values, if it has been made. Someone else's file in its place is refused."""
        path = self.path(out)
        if not path.exists():
            return None
        if not Ledger(path.parent, _OWNER).owns(path):
            raise InputError(f"{path} was not written by pisac, or has been changed since. Move it out of the way.")
        found = read(path)
        return found if (found.condition, found.options) == (self.condition, self.options) else None

    def is_of(self, folder: RunDir) -> bool:
        """Whether the run's snapshot still has the weights that were measured."""
        measured, present = self.options.get("weights"), weights_hash(folder, self.frames)
        return measured is None or present is None or measured == present

    def keep(self, out: Path | None) -> None:
        self.stored(out)
        values = {name: [n if math.isfinite(n) else None for n in numbers] for name, numbers in self.values.items()}
        path = self.path(out)
        run = "." if out is None else self.run  # So that a run which is shared names no folder of this machine.
        data = (json.dumps(dataclasses.asdict(self) | {"run": run, "values": values}, indent=2) + "\n").encode()
        Ledger(files.make_output_folder(path.parent), _OWNER).add(path, data)
        files.write_bytes(path, data)


def weights_hash(folder: RunDir, frames: int) -> str | None:
    """A hash of that snapshot, if it exists. A run that is resumed after a kill may write it anew."""
    path = folder.snapshot(frames)
    return hashlib.sha256(path.read_bytes()).hexdigest()[:16] if path.exists() else None


def read(path: Path) -> Measurement:
    try:
        found = Measurement(**json.loads(path.read_bytes()))
        values = {
            name: [math.nan if n is None else float(n) for n in numbers] for name, numbers in found.values.items()
        }
        if found.kind == "returns" and not (values.get("return") and all(map(math.isfinite, values["return"]))):
            raise ValueError("it has no returns")
        return dataclasses.replace(found, frames=int(found.frames), condition=str(found.condition), values=values)
    except (OSError, ValueError, TypeError, AttributeError) as error:
        raise files.Damaged(f"{path} is damaged ({error}). Delete it, and measure again.") from None
