"""Rebuilds a run's networks from its own config and one of its snapshots."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator
from typing import Any

from tf_agents.networks import network

from pisac.agents.policy import Policy
from pisac.analysis.conditions import check_has_policy
from pisac.config import registry, sources
from pisac.config.settings import TARGET, Settings
from pisac.config.syntax import Reference
from pisac.core import variables
from pisac.core.types import Spaces
from pisac.envs.pixels import PixelEnvironment
from pisac.errors import InputError, as_bad_input, collected_warnings, warn
from pisac.storage import snapshots
from pisac.storage.run_dir import Record, RunDir
from pisac.training import build
from pisac.training.loop import Plan

# What only training needs. It is left out, so that a run opens without the code of those parts.
_OF_TRAINING: dict[str, Any] = {
    "objectives": (),
    "hooks": (),
    "augmentations": None,
    "td_errors_loss_fn": None,
    "num_devices": 1,
}


@dataclasses.dataclass
class StoredRun:
    folder: RunDir
    record: Record
    config: registry.ActiveConfig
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
                f"The snapshot in {self.folder.root} does not fit the networks that these settings build: {problem}."
            )
        variables.assign(wanted, stored)
        learner.step.assign(self.model.plan.updates_after(snapshot.number // self.settings.action_repeat))
        return snapshot.number

    @property
    def _plan(self) -> Plan:
        """Of the run as it was trained, with all its objectives."""
        pretraining = self.settings.initial_feature_step if self.had_objectives else 0
        return dataclasses.replace(self.model.plan, pretraining_updates=pretraining)

    def updates_at(self, frames: int) -> int:
        return frames if self.settings.episodes else self._plan.updates_after(frames // self.settings.action_repeat)

    def frames_at(self, updates: int) -> int:
        s = self.settings
        return updates if s.episodes else self._plan.collected_before(updates - 1) * s.action_repeat

    def environment(self) -> PixelEnvironment:
        with as_bad_input():
            made = build.environment(self.settings)
        found = made.spaces.action_dim, made.state.size
        if found != (self.model.spaces.action_dim, self.model.spaces.state_size):
            raise InputError(f"{self.settings.task}'s actions or state are of another size than the run's.")
        for binding in self.config.unread():
            if not binding.shipped:
                warn(f"{binding.origin}: {sources.short_key(binding.key)} has no effect: nothing here reads it.")
        return made

    def require_encoder(self) -> None:
        if self.settings.inputs == "state":
            raise InputError(f"{self.folder.root} has inputs='state', and so no encoder and no images.")


@contextlib.contextmanager
def open_run(
    root_dir: str | os.PathLike, changes: sources.Config | None = None, with_ceb: bool = False
) -> Iterator[StoredRun]:
    """Inside, gin holds the run's config with `changes`, so that its environment can be built too."""
    folder = RunDir(root_dir)
    record, config = folder.read_record(), sources.read_file(folder.config)
    listed = [entry[0] if isinstance(entry, tuple) else entry for entry in config.get("objectives")]
    has_ceb = config.get("learn_ceb") or Reference("pisac.ceb_task.CEB") in listed
    for_acting = _OF_TRAINING | {"learn_ceb": with_ceb and has_ceb}
    dropped = {f"{TARGET}.{name}" for name in for_acting}
    kept = [b for b in config.bindings if b.key not in dropped and b.argument != "strong_augmentations"]
    config = dataclasses.replace(config, bindings=tuple(kept)) + sources.plain("the stored run", **for_acting)
    config += changes or sources.Config()
    spaces = Spaces(
        record["action_minimum"],
        record["action_maximum"],
        record.get("state_size", 0),
        record.get("discrete_actions", False),
    )
    with collected_warnings(), registry.activate(config, lenient=True) as active, variables.generators_kept():
        with as_bad_input():
            model = build.model(active.settings, spaces)
        run = StoredRun(folder, record, active, active.settings, model, bool(has_ceb or listed))
        if changes and changes.find("distractor") and active.settings.distractor:
            run.require_encoder()
        yield run


def load_policy(root_dir: str | os.PathLike, snapshot: int | None = None, greedy: bool = True) -> Policy:
    """A run's tf-agents policy, at the snapshot of that many frames or at the latest."""
    check_has_policy(RunDir(root_dir))
    with open_run(root_dir) as run:
        run.load(snapshot)
        return Policy(run.model.policy.acting, greedy)


def load_encoder(root_dir: str | os.PathLike, snapshot: int | None = None) -> network.Network:
    """A run's forward encoder, a tf-agents network: `features, _ = encoder(uint8 images [B, H, W, K·C])`."""
    with open_run(root_dir) as run:
        run.require_encoder()
        run.load(snapshot)
        return run.model.learner.forward_encoder


def load_environment(root_dir: str | os.PathLike, **settings: Any) -> PixelEnvironment:
    """A run's tf-agents environment. Keywords change its settings, as in `distractor="colors"`."""
    check_has_policy(RunDir(root_dir))
    with open_run(root_dir, registry.from_keywords("load_environment()", settings)) as run, as_bad_input():
        return build.environment(run.settings)
