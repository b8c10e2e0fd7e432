"""Rebuilds a run's networks from its own config and one of its snapshots."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tf_agents.networks import network

from pisac.agent import variables
from pisac.agents.policy import Policy
from pisac.analysis.conditions import check_has_policy
from pisac.config import registry, sources
from pisac.config.settings import TARGET, Settings
from pisac.config.syntax import Reference
from pisac.envs.pixels import PixelEnvironment
from pisac.errors import InputError, as_bad_input, collected_warnings, warn
from pisac.storage import snapshots
from pisac.storage import trust as trusting
from pisac.storage.run_dir import Record, RunDir
from pisac.training import build
from pisac.training.plan import Plan
from pisac.training.record import spaces_of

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
    withheld: list[str]  # The run's modules that were not imported, for lack of trust.

    def load(self, frames: int | None) -> int:
        """Takes a snapshot's weights, the latest for None, and returns its frames."""
        (number, weights), learner = snapshots.read(self.folder, frames), self.model.learner
        parts = [*learner.acting_parts(), *(f"objectives/{name}" for name in learner.objectives)]
        wanted, stored = (
            {name: value for name, value in variables.under(parts, named).items() if "_optimizer/" not in name}
            for named in (variables.named(learner), weights)
        )
        if problem := variables.mismatch(wanted, stored):
            raise InputError(
                f"The snapshot in {self.folder.root} does not fit the networks that these settings build: {problem}."
            )
        variables.assign(wanted, stored)
        learner.step.assign(self.model.plan.updates_after(number // self.settings.action_repeat))
        return number

    @property
    def _plan(self) -> Plan:
        """The plan of the run as it was trained, with all its objectives."""
        pretraining = self.settings.initial_feature_step if self.had_objectives else 0
        return dataclasses.replace(self.model.plan, pretraining_updates=pretraining)

    def updates_at(self, frames: int) -> int:
        return frames if self.settings.episodes else self._plan.updates_after(frames // self.settings.action_repeat)

    def frames_at(self, updates: int) -> int:
        s = self.settings
        return updates if s.episodes else self._plan.collected_before(updates - 1) * s.action_repeat

    def environment(self) -> PixelEnvironment:
        with _blaming_withheld(self.folder, self.withheld), as_bad_input():
            made = build.environment(self.settings)
        made.observes = self.model.learner.agent.observes
        found = made.spaces.action_dim, made.spaces.state_size
        if found != (self.model.spaces.action_dim, self.model.spaces.state_size):
            raise InputError(f"{self.settings.task}'s actions or state are of another size than the run's.")
        for binding in self.config.unread():
            if not binding.shipped:
                warn(f"{binding.origin}: {sources.short_key(binding.key)} has no effect: nothing here reads it.")
        return made


@contextlib.contextmanager
def _blaming_withheld(folder: RunDir, withheld: list[str]) -> Iterator[None]:
    """Adds to an error that the run's own code was not imported, which is its likeliest cause."""
    try:
        yield
    except InputError as error:
        if not withheld:
            raise
        raise InputError(f"{trusting.refusal(folder, withheld)} Without it: {error}") from None


def _stored_config(folder: RunDir, trust: bool) -> tuple[sources.Config, list[str]]:
    """The run's config with the code that may be imported, and the modules that may not."""
    config = sources.Config(folders=(Path.cwd(),)) + sources.read_file(folder.config)
    if trust or trusting.was_trained_in_place(folder):
        return config, []
    config, withheld = trusting.known_code_only(config)
    if config.task_module() in withheld:
        raise trusting.refusal(folder, withheld)
    return config, withheld


@contextlib.contextmanager
def open_run(
    root_dir: str | os.PathLike, changes: sources.Config | None = None, with_ceb: bool = False, trust: bool = False
) -> Iterator[StoredRun]:
    """Builds a stored run's networks. Inside, gin holds its config with `changes`, so its environment can be built."""
    folder = RunDir(root_dir)
    record = folder.read_record()
    config, withheld = _stored_config(folder, trust)
    if changes and (changes.imports or changes.task_module()):
        changes = sources.Config(folders=(Path.cwd(),)) + changes
    listed = [entry[0] if isinstance(entry, tuple) else entry for entry in config.get("objectives")]
    has_ceb = config.get("learn_ceb") or Reference("pisac.ceb_task.CEB") in listed
    for_acting = _OF_TRAINING | {"learn_ceb": with_ceb and has_ceb}
    if config.get("encode_state") is None:
        for_acting["encode_state"] = bool(has_ceb or listed)
    dropped = {f"{TARGET}.{name}" for name in for_acting}
    kept = [b for b in config.bindings if b.key not in dropped and b.argument != "strong_augmentations"]
    config = dataclasses.replace(config, bindings=tuple(kept)) + sources.plain("the stored run", **for_acting)
    config += changes or sources.Config()
    with collected_warnings(), variables.generators_kept(), contextlib.ExitStack() as stack:
        with _blaming_withheld(folder, withheld):
            active = stack.enter_context(registry.activate(config, stored_run=True))
            with as_bad_input():
                model = build.model(active.settings, spaces_of(record))
        if withheld:
            warn(f"{folder.root} was not trained here, and opens without importing {', '.join(withheld)}.")
        yield StoredRun(folder, record, active, active.settings, model, bool(has_ceb or listed), withheld)


def load_policy(
    root_dir: str | os.PathLike, snapshot: int | None = None, greedy: bool = True, *, trust: bool = False
) -> Policy:
    """A run's tf-agents policy, at the snapshot of that many frames or at the latest.

    In all loaders, `trust` lets a run that came from elsewhere import the code that it names.
    """
    check_has_policy(RunDir(root_dir))
    with open_run(root_dir, trust=trust) as run:
        run.load(snapshot)
        run.model.policy.greedy = greedy
        return run.model.policy


def load_encoder(root_dir: str | os.PathLike, snapshot: int | None = None, *, trust: bool = False) -> network.Network:
    """A run's forward encoder, a tf-agents network: `features, _ = encoder(uint8 [B, H, W, K·C], or states)`."""
    with open_run(root_dir, trust=trust) as run:
        if not run.settings.has_encoder:
            raise InputError(f"{run.folder.root} has inputs='state', and no encoder.")
        run.load(snapshot)
        return run.model.learner.forward_encoder


def load_environment(root_dir: str | os.PathLike, *, trust: bool = False, **settings: Any) -> PixelEnvironment:
    """A run's tf-agents environment. Keywords change its settings, as in `distractor="colors"`."""
    check_has_policy(RunDir(root_dir))
    changes = registry.from_keywords("load_environment()", settings)
    with open_run(root_dir, changes, trust=trust) as run, _blaming_withheld(run.folder, run.withheld), as_bad_input():
        environment = build.environment(run.settings)
        environment.observes = run.model.learner.agent.observes
        return environment
