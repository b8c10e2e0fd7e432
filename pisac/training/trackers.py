"""Sends a run's summaries to Weights & Biases."""

import io
import secrets
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gin
from PIL import Image

from pisac.errors import require
from pisac.hooks import Hook
from pisac.storage.run_dir import RunDir
from pisac.training.run import Run

_BLOCK_BYTES = 32_768
_HEADER = struct.Struct("<IHB")  # Checksum, length and kind of a piece.
_ENDS_A_RECORD = (1, 4)


@gin.configurable(module="pisac.hooks")
class WandB(Hook):
    """Logs settings, scalars, images and videos. A resumed run continues its entry, and a copy starts a new one.

    Args:
        project: The project's name.
        entity: A user or a team. None is the one that is logged in.
        mode: 'online' or 'offline'. None leaves that to wandb, and to WANDB_MODE.
    """

    only_observes = True

    def __init__(self, project: str = "pisac", entity: str | None = None, mode: str | None = None) -> None:
        self._wandb = require("wandb", "wandb")
        self._options: dict[str, Any] = {"project": project, "entity": entity, "mode": mode}

    def start(self, run: Run) -> None:
        root = run.folder.root.resolve()
        earlier = Path(self.state.get("folder", ""))
        is_copy = earlier != root and RunDir(earlier).record.exists()
        if is_copy or "folder" not in self.state:
            self.state = {"id": secrets.token_hex(8)}
        self._run = self._wandb.init(
            **self._options,
            id=self.state["id"],
            resume="allow",
            name=root.name,
            group=root.parent.name,
            dir=root,
            config=run.all_settings(),
            allow_val_change=True,
            settings={"console": "off", "silent": True},
        )
        self._run.define_metric("*", step_metric="frames")
        self._run.define_metric("Pretraining/*", step_metric="updates")
        self.points_kept = self._count_points_kept(root)
        log = Path(self._run.settings.sync_file).relative_to(root)
        self.state |= {
            "folder": str(root),
            "log": str(log),
            "first_point": self.points_kept,
            "points": self.points_kept,
        }

    def _count_points_kept(self, root: Path) -> int:
        """How many points wandb has stored. It buffers some, and a kill loses those."""
        if not self._run.offline:
            return self._run.step
        if "log" not in self.state:
            return 0
        log = root / self.state["log"]
        if not log.exists():  # It has been uploaded and cleared away.
            return self.state["points"]
        steps = [record.history.step.num for record in records_in(log) if record.HasField("history")]
        return max(steps, default=self.state["first_point"] - 1) + 1

    def write(self, kind: str, tag: str, value: Any, step: int) -> None:
        self.state["points"] += 1
        if kind not in ("scalar", "image", "video") or "_vs_" in tag:
            return
        axis = "updates" if tag.startswith("Pretraining/") else "frames"
        if kind == "image":
            value = self._wandb.Image(Image.open(io.BytesIO(value)))
        elif kind == "video":
            value = self._wandb.Video(io.BytesIO(value), format="gif")
        self._run.log({axis: step, tag: value}, step=self.state["points"] - 1, commit=True)

    def close(self) -> None:
        self._run.finish()


def records_in(log: Path) -> Iterator[Any]:
    """Reads the complete records of a .wandb file, which has the log format of LevelDB and no public reader."""
    from wandb.proto import wandb_internal_pb2

    data, position, pieces = log.read_bytes(), _HEADER.size, b""
    while position + _HEADER.size <= len(data):
        _, length, kind = _HEADER.unpack_from(data, position)
        position += _HEADER.size + length
        pieces += data[position - length : position]
        if kind in _ENDS_A_RECORD and position <= len(data):
            yield wandb_internal_pb2.Record.FromString(pieces)
            pieces = b""
        if -position % _BLOCK_BYTES < _HEADER.size:
            position += -position % _BLOCK_BYTES
