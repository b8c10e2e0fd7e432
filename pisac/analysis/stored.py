"""Rebuilds a run's networks from its own config and one of its snapshots."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator
from typing import Any

from pisac.agent import variables
from pisac.agent.policy import PixelPolicy
from pisac.config import registry, sources
from pisac.config.settings import Settings
from pisac.errors import InputError, as_bad_input
from pisac.storage import snapshots
from pisac.storage.run_dir import RunDir
from pisac.training import build, runtime


@dataclasses.dataclass
class StoredRun:
    folder: RunDir
    record: dict[str, Any]
    settings: Settings
    model: build.Model  # As the seed starts it, until `load`.

    def load(self, frames: int | None) -> int:
        """Takes a snapshot's weights, the latest for None, and returns its frames."""
        snapshot = snapshots.read(self.folder, frames)
        wanted = snapshots.select(variables.named(self.model.learner))
        if problem := variables.mismatch(wanted, snapshot.variables):
            raise InputError(
                f"The snapshot in {self.folder.root} does not fit the networks that its config builds: {problem}."
            )
        variables.assign(wanted, snapshot.variables)
        return snapshot.frames

    def require_policy(self) -> None:
        if self.record["kind"] != "train":
            raise InputError(
                f"{self.folder.root} was made by `pisac pretrain`, and has no task or policy. "
                "Train from it with init_encoder_from."
            )


@contextlib.contextmanager
def open_run(root_dir: str | os.PathLike) -> Iterator[StoredRun]:
    """Inside, gin holds the run's config, so that its environment can be built too."""
    folder = RunDir(root_dir)
    record = folder.read_record()
    runtime.start(record["threads"])
    with registry.activate(sources.read_file(folder.config)) as active:
        with as_bad_input():
            model = build.model(active.settings, record["action_minimum"], record["action_maximum"])
        yield StoredRun(folder, record, active.settings, model)


def load_policy(root_dir: str | os.PathLike, snapshot: int | None = None, greedy: bool = True) -> PixelPolicy:
    """A run's tf-agents policy, at the snapshot of that many frames or at the latest."""
    with open_run(root_dir) as run:
        run.require_policy()
        run.load(snapshot)
        policy = run.model.policy
        return PixelPolicy(policy.encoder, policy.actor, policy.time_step_spec.observation, greedy)


def load_encoder(root_dir: str | os.PathLike, snapshot: int | None = None) -> Any:
    """A run's forward encoder, a tf-agents network: `features, _ = encoder(uint8 images [B, H, W, K·C])`."""
    with open_run(root_dir) as run:
        run.load(snapshot)
        return run.model.learner.forward_encoder
