"""Sends a run's summaries to Weights & Biases."""

import io
import secrets
from pathlib import Path
from typing import Any

import gin
from PIL import Image

from pisac.errors import InputError
from pisac.storage.run_dir import RunDir
from pisac.training.hooks import Hook, RunView


@gin.configurable(module="pisac.hooks")
class WandB(Hook):
    """Settings, scalars, images and videos, against frames. A resumed run continues there, and a copy starts anew.

    Args:
        project: The project's name.
        entity: A user or a team. None is the one that is logged in.
        mode: 'online' or 'offline'. None leaves that to wandb, and to WANDB_MODE.
    """

    only_observes = True

    def __init__(self, project: str = "pisac", entity: str | None = None, mode: str | None = None) -> None:
        try:
            import wandb
        except ImportError:
            raise InputError("The WandB hook needs its extra. Run `scripts/setup wandb` in the checkout.") from None
        self._wandb = wandb
        self._options: dict[str, Any] = {"project": project, "entity": entity, "mode": mode}
        self.state = {"id": secrets.token_hex(8)}

    def start(self, run: RunView) -> None:
        root = run.folder.root.resolve()
        earlier = Path(self.state.get("folder", root))
        if earlier != root and RunDir(earlier).record.exists():
            self.state["id"] = secrets.token_hex(8)
        self.state["folder"] = str(root)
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

    def write(self, kind: str, tag: str, value: Any, step: int) -> None:
        if kind not in ("scalar", "image", "video") or "_vs_" in tag:
            return
        axis = "updates" if tag.startswith("Pretraining/") else "frames"
        if kind == "image":
            value = self._wandb.Image(Image.open(io.BytesIO(value)))
        elif kind == "video":
            value = self._wandb.Video(io.BytesIO(value), format="gif")
        self._run.log({axis: step, tag: value})

    def close(self) -> None:
        self._run.finish()
