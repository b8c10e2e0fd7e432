"""Rebuilds a run's networks from its own config and one of its snapshots."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator
from typing import Any

from tf_agents.networks import network

from pisac.agents.policy import Policy
from pisac.config import registry, sources
from pisac.config.settings import TARGET, Settings
from pisac.config.syntax import Reference
from pisac.core import variables
from pisac.core.types import Spaces
from pisac.errors import InputError, as_bad_input
from pisac.storage import snapshots
from pisac.storage.run_dir import Record, RunDir
from pisac.training import build, resets, runtime  # noqa: F401  (resets has a gin name)

# What only training needs. It is left out, so that a run opens without the code of those parts.
_OF_TRAINING: dict[str, Any] = {"objectives": (), "hooks": (), "augmentations": None, "td_errors_loss_fn": None}


@dataclasses.dataclass
class StoredRun:
    folder: RunDir
    record: Record
    settings: Settings
    model: build.Model  # As the seed starts it, until `load`.
    had_objectives: bool

    def load(self, frames: int | None) -> int:
        """Takes a snapshot's weights, the latest for None, and returns its frames."""
        snapshot, learner = snapshots.read(self.folder, frames), self.model.learner
        parts = [*learner.snapshot_parts()[:-1], *(f"objectives/{name}" for name in learner.objectives)]
        wanted, stored = (
            {name: value for name, value in variables.under(parts, named).items() if "_optimizer/" not in name}
            for named in (variables.named(learner), snapshot.variables)
        )
        if problem := variables.mismatch(wanted, stored):
            raise InputError(
                f"The snapshot in {self.folder.root} does not fit the networks that its config builds: {problem}."
            )
        variables.assign(wanted, stored)
        learner.step.assign(build.plan(self.settings).updates_after(snapshot.number // self.settings.action_repeat))
        return snapshot.number

    def updates_at(self, frames: int) -> int:
        """Of the run as it was trained, with all its objectives."""
        pretraining = self.settings.initial_feature_step if self.had_objectives else 0
        plan = dataclasses.replace(build.plan(self.settings), pretraining_updates=pretraining)
        return plan.updates_after(frames // self.settings.action_repeat)

    def require_policy(self) -> None:
        if self.record["kind"] != "train":
            raise InputError(
                f"{self.folder.root} was made by `pisac pretrain`, and has no task or policy. "
                "Train from it with init_encoder_from."
            )

    def require_encoder(self) -> None:
        if self.settings.inputs == "state":
            raise InputError(f"{self.folder.root} has inputs='state', and so no encoder and no images.")


def use_threads_of(root_dir: str | os.PathLike) -> None:
    """For commands, which own their process. The numbers are the run's own only with its threads."""
    runtime.start(RunDir(root_dir).read_record()["threads"])


@contextlib.contextmanager
def open_run(root_dir: str | os.PathLike, with_ceb: bool = False) -> Iterator[StoredRun]:
    """Inside, gin holds the run's config, so that its environment can be built too."""
    folder = RunDir(root_dir)
    record, config = folder.read_record(), sources.read_file(folder.config)
    listed = [entry[0] if isinstance(entry, tuple) else entry for entry in config.get("objectives")]
    has_ceb = config.get("learn_ceb") or Reference("pisac.ceb_task.CEB") in listed
    changes = _OF_TRAINING | {"learn_ceb": with_ceb and has_ceb}
    dropped = {f"{TARGET}.{name}" for name in changes}
    kept = [b for b in config.bindings if b.key not in dropped and b.argument != "strong_augmentations"]
    config = dataclasses.replace(config, bindings=tuple(kept)) + sources.plain("the stored run", **changes)
    spaces = Spaces(record["action_minimum"], record["action_maximum"], record.get("state_size", 0))
    with registry.activate(config, lenient=True) as active, variables.generators_kept():
        with as_bad_input():
            model = build.model(active.settings, spaces)
        yield StoredRun(folder, record, active.settings, model, bool(has_ceb or listed))


def load_policy(root_dir: str | os.PathLike, snapshot: int | None = None, greedy: bool = True) -> Policy:
    """A run's tf-agents policy, at the snapshot of that many frames or at the latest."""
    with open_run(root_dir) as run:
        run.require_policy()
        run.load(snapshot)
        return Policy(run.model.policy.acting, greedy)


def load_encoder(root_dir: str | os.PathLike, snapshot: int | None = None) -> network.Network:
    """A run's forward encoder, a tf-agents network: `features, _ = encoder(uint8 images [B, H, W, K·C])`."""
    with open_run(root_dir) as run:
        run.require_encoder()
        run.load(snapshot)
        return run.model.learner.forward_encoder
