"""From settings to parts."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import numpy as np
import tensorflow as tf
from tf_agents.networks import network
from tf_agents.specs import BoundedTensorSpec

from pisac.agents import Agent, AgentContext
from pisac.agents.policy import Acting, Policy
from pisac.config import checks
from pisac.config.settings import Settings
from pisac.core import variables
from pisac.core.types import Copy, Spaces
from pisac.data import dataset
from pisac.data.augmentations import Augmentation, ImageContext, RandomShift
from pisac.data.replay import Replay
from pisac.data.rows import BOOTSTRAP_VIEWS, RowFormat
from pisac.encoders import FRNConv
from pisac.encoders.precision import bfloat16_is_native
from pisac.envs import dm_control_env, gym_env, pixels
from pisac.errors import InputError
from pisac.learner import Learner, UpdateOptions
from pisac.objectives import CEB, Context, Objective
from pisac.training import footprint, runtime
from pisac.training.encoders import Encoders
from pisac.training.loop import Plan

Part = TypeVar("Part")


@dataclasses.dataclass(frozen=True)
class Model:
    spaces: Spaces
    learner: Learner
    policy: Policy
    row: RowFormat  # Without augmentations, which `sampler` adds.
    encoders: Encoders
    bytes_needed: dict[str, float]  # By use.
    settings_read: set[str]  # By the parts, so far.


def environment(s: Settings) -> pixels.PixelEnvironment:
    names = ("frame_shape", "frame_stack", "action_repeat", "distractor", "distractor_strength", "seed", "inputs")
    common = {name: getattr(s, name) for name in names}
    if s.domain_name == "gym":
        return gym_env.load(s.task_name, **common)
    return dm_control_env.load(s.domain_name, s.task_name, render_quality=s.render_quality, **common)


def plan(s: Settings) -> Plan:
    return Plan(s.agent_steps, s.random_steps, s.pretraining_updates, *s.round)


def part(setting: str, ctor: Callable, kind: type[Part], *arguments: Any) -> Part:
    made = ctor(*arguments)
    if not isinstance(made, kind):
        raise InputError(f"{setting}: {type(made).__name__} must subclass {kind.__module__}.{kind.__name__}.")
    return made


def model(settings: Settings, spaces: Spaces, replay_steps: int | None = None, precision: str | None = None) -> Model:
    """All networks and optimisers, as the seed starts them.

    With `replay_steps`, the model must fit in memory beside such a replay. `precision` is what 'auto' chose earlier.
    """
    checks.check_networks(settings)
    s = cast(Settings, watched := checks.Watched(settings))
    encoders, step = Encoders(s, replay_steps), tf.Variable(0, dtype=tf.int64, trainable=False)
    forward, target = encoders.forward, encoders.make()
    policy = _policy(s, spaces, encoders, step)
    shape, size = tuple(encoders.input_spec.shape), encoders.feature_dim
    slow = _once_per_view(target)
    context = Context(shape, spaces.action_dim, s.frame_stack, size, forward, step, encoders.make, slow, s)
    objectives = _objectives(s, context)
    row = _row_format(s, [policy.acting.agent, *(objective for objective, _ in objectives.values())])
    needs = footprint.estimate(s, replay_steps or 0, *encoders.sizes, views=len(row.offsets) + len(row.copies))
    if replay_steps is not None:
        footprint.check(needs)
    options = UpdateOptions(
        row.spec(s.batch_size, s.image_shape, spaces.action_dim, spaces.state_size),
        policy.acting.agent_steps,
        slow,
        _precision(s, forward, precision),
        xla=s.use_tf_functions and bool(runtime.gpu_names()) if s.use_xla is None else s.use_xla,
    )
    learner = Learner(s, forward, target, policy.acting.agent, objectives, step, options)
    return Model(spaces, learner, policy, row, encoders, needs, watched.read)


def agent(s: Settings, feature_dim: int, action_spec: BoundedTensorSpec, *keys: int | str) -> Agent:
    """`keys` choose other starting weights than the run's own."""
    seeded = functools.partial(variables.seeded, s.seed, *keys)
    with seeded("agent"):
        return part("agent_ctor", s.agent_ctor, Agent, AgentContext(s, feature_dim, action_spec, seeded))


def _policy(s: Settings, spaces: Spaces, encoders: Encoders, step: tf.Variable) -> Policy:
    bounds = spaces.action_minimum, spaces.action_maximum
    action_spec = BoundedTensorSpec((spaces.action_dim,), tf.float32, *bounds, "action")
    observed = pixels.observation(s.inputs, encoders.input_spec, tf.TensorSpec([spaces.state_size], name="state"))
    size = encoders.feature_dim + spaces.state_size
    agent_steps = functools.partial(plan(s).collected_before, step, tf.maximum)
    policy = Policy(
        Acting(encoders.forward, agent(s, size, action_spec), step, agent_steps, observed, action_spec, size)
    )
    with variables.seeded(s.seed, "first action"):  # Some layers make their weights when they are first called.
        policy.check()
    return policy


def _once_per_view(encoder: network.Network) -> Callable[[tf.Tensor], tf.Tensor]:
    """The encoder's features. A second part that asks for those of the same images causes no second pass."""
    latest: list[tf.Tensor] = []

    def features(images: tf.Tensor) -> tf.Tensor:
        if not latest or latest[0] is not images:
            latest[:] = images, encoder(images)[0]
        return latest[1]

    return features


def _objectives(s: Settings, context: Context) -> dict[str, tuple[Objective, float]]:
    """Each starts from the stream of its place in the list, in which `learn_ceb` puts CEB first."""
    entries: list[Any] = [entry if isinstance(entry, tuple) else (entry, 1.0) for entry in s.objectives]
    if s.learn_ceb and not any(ctor is CEB for ctor, _ in entries):
        entries.insert(0, (CEB, 1.0))
    objectives = {}
    for index, (ctor, weight) in enumerate(entries):
        with variables.seeded(s.seed, f"objective{index}"):
            objective = part("objectives", ctor, Objective, context)
        name = type(objective).__name__
        objectives[f"{name}_{index}" if name in objectives else name] = objective, weight
    return objectives


def _row_format(s: Settings, parts: Sequence[Agent | Objective]) -> RowFormat:
    views: dict[str, Any] = {"x0": 0, "x1": s.n_step}
    for each in parts:
        for view, place in each.views.items():
            name = f"{type(each).__name__}'s view '{view}'"
            if not (isinstance(place, int) and place >= 0 or isinstance(place, Copy) and place.of in views):
                raise InputError(f"{name} needs a whole offset of 0 or more, not {place!r}.")
            if views.setdefault(view, place) != place or (view in BOOTSTRAP_VIEWS and isinstance(each, Objective)):
                raise InputError(f"{name} has a name that is already taken. Rename it.")
            if isinstance(place, Copy) and s.inputs == "state":
                raise InputError(f"{name} is an augmented image, and inputs='state' has none. Leave one of them out.")
        if not (isinstance(each.horizon, int) and each.horizon >= 0):
            raise InputError(f"{type(each).__name__}'s horizon must be a whole number, not {each.horizon!r}.")
    offsets = {view: place for view, place in views.items() if isinstance(place, int)}
    copies: dict[str, Any] = {
        view: (place.of, list(place.augmentations)) for view, place in views.items() if isinstance(place, Copy)
    }
    return RowFormat(offsets, s.frame_stack, s.n_step, s.gamma, max(each.horizon for each in parts), copies=copies)


def sampler(s: Settings, made: Model, capacity: int, run_plan: Plan) -> dataset.Sampler:
    def augmentations(ctors: Sequence[Any]) -> list[Augmentation]:
        context = ImageContext(*s.frame_shape, s.frame_stack, s.shift_pad)
        return [part("augmentations", ctor, Augmentation, context) for ctor in ctors if s.inputs != "state"]

    by_default = [RandomShift] if s.image_aug_type and s.shift_pad else []
    row = dataclasses.replace(
        made.row,
        augmentations=augmentations(by_default if s.augmentations is None else s.augmentations),
        copies={view: (of, augmentations(ctors)) for view, (of, ctors) in made.row.copies.items()},
    )
    blank = np.zeros((2, *made.encoders.input_spec.shape), np.uint8)
    row.augment(made.learner.options.batch_spec._replace(views=dict.fromkeys(row.offsets, blank)), row.draw(0, 2))
    size = dataset.steps_kept(capacity, row, run_plan.steps_per_round)
    replay = Replay(size, s.image_shape, made.spaces.action_dim, made.spaces.state_size)
    return dataset.Sampler(replay, row, s.batch_size, capacity, s.seed, run_plan.collected_before, s.replay_recency)


def _precision(s: Settings, encoder: network.Network, earlier: str | None) -> str:
    applies = any(isinstance(module, FRNConv) for module in (encoder, *encoder.submodules))
    if s.precision == "bfloat16" and not applies:
        raise InputError("precision='bfloat16' acts on FRNConv alone, which this e_ctor does not use. Set 'float32'.")
    if s.precision != "auto":
        return s.precision
    return earlier or ("bfloat16" if applies and bfloat16_is_native() else "float32")
