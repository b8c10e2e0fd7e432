"""Builds the environment, the networks and the replay from the settings."""

import collections
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import numpy as np
import tensorflow as tf
from tf_agents.networks import network

from pisac import machine
from pisac.agent import variables
from pisac.agents import Agent, AgentContext, hiro, qmix, safe, slateq  # noqa: F401  (gin names)
from pisac.agents.policy import Policy
from pisac.config import checks, unused
from pisac.config.settings import Settings
from pisac.core import devices, graph
from pisac.core.types import Field, Spaces
from pisac.data import dataset
from pisac.data.augmentations import Augmentation, ImageContext, RandomShift
from pisac.data.batch import BOOTSTRAP_VIEWS
from pisac.data.replay import Replay
from pisac.data.resident import ResidentImages
from pisac.data.rollouts import Rollouts
from pisac.data.rows import Copy, RowFormat, Span
from pisac.encoders import FRNConv, ReluConv
from pisac.encoders.precision import bfloat16_is_native
from pisac.envs import dm_control_env, gym_env, pixels, renderer
from pisac.errors import InputError
from pisac.learner import Learner
from pisac.objectives import CEB, Context, Objective
from pisac.training import footprint, runtime
from pisac.training.encoders import Encoders
from pisac.training.plan import Plan

Part = TypeVar("Part")


@dataclasses.dataclass(frozen=True)
class Model:
    """A run's networks, and what follows from them."""

    spaces: Spaces
    learner: Learner
    policy: Policy
    plan: Plan
    encoders: Encoders
    bytes_needed: dict[str, float]  # By use.
    settings_read: set[str]  # The names of those that the parts have read so far.

    def idle_settings(self, settings: Settings) -> dict[str, str]:
        """The settings that have no effect on this model's run, and why."""
        return unused.idle_settings(settings, self.settings_read, on_policy=bool(self.learner.agent.on_policy))


def environment(s: Settings) -> pixels.PixelEnvironment:
    names = ("frame_shape", "frame_stack", "action_repeat", "distractor", "distractor_strength", "seed", "inputs")
    common = {name: getattr(s, name) for name in names}
    if s.on_gymnasium:
        return gym_env.load(s.task_name, family=s.domain_name, **common)
    return dm_control_env.load(s.domain_name, s.task_name, render_quality=s.render_quality, **common)


def renderer_name(s: Settings) -> str:
    return "Gymnasium" if s.on_gymnasium else renderer.choose().name


def part(setting: str, ctor: Callable, kind: type[Part], *arguments: Any) -> Part:
    """Makes what a setting names, and refuses it if it is of another kind."""
    made = ctor(*arguments)
    if not isinstance(made, kind):
        raise InputError(f"{setting}: {type(made).__name__} must subclass {kind.__module__}.{kind.__name__}.")
    return made


def model(
    settings: Settings,
    spaces: Spaces,
    replay_steps: int | None = None,
    precision: str | None = None,
    plan: Plan | None = None,
) -> Model:
    """Builds all networks and optimisers, with the initial weights of the seed.

    With `replay_steps`, the model must fit in memory beside such a replay. `precision` is what 'auto' chose earlier.
    `plan` is for a run whose length does not follow from the settings and the agent.
    """
    checks.check_networks(settings)
    watched = unused.Watched(settings)
    s = cast(Settings, watched)
    step = tf.Variable(0, dtype=tf.int64, trainable=False)
    with variables.sizes_checked(footprint.weight_counter()):
        encoders = Encoders(s, spaces, replay_steps)
        target_encoder = encoders.make()
        target_features = _once_per_view(target_encoder)
        seeded = functools.partial(variables.seeded, s.seed)
        agent_context = AgentContext(s, spaces, encoders.feature_dim + spaces.state_size, s.batch_size, seeded)
        made_agent = agent(agent_context)
        agent_steps = functools.partial(_plan(s, made_agent).collected_before, step, tf.maximum)
        policy = Policy(encoders.forward, made_agent, agent_context, step, agent_steps)
        with seeded("first action"):  # Some layers make their weights when they are first called.
            policy.check()
        plan = plan or _plan(s, made_agent)
        context = Context(
            observation_shape=tuple(encoders.input_spec.shape),
            action_dim=spaces.action_dim,
            frame_stack=s.frame_stack,
            feature_dim=encoders.feature_dim,
            forward_encoder=encoders.forward,
            step=step,
            make_encoder=encoders.make,
            target_features=target_features,
            settings=s,
            updates=plan.updates,
            agent=lambda: made_agent,
        )
        objectives = _objectives(s, context)
    row = _row_format(s, spaces, made_agent, [objective for objective, _ in objectives.values()])
    row = dataclasses.replace(row, embedding_size=getattr(encoders.forward, "embedding_size", 0))
    needs = footprint.estimate(s, replay_steps or 0, *encoders.sizes, row, replay_fields(s, spaces, made_agent))
    if replay_steps is not None:
        footprint.check(needs)
    xla_by_default = s.use_tf_functions and s.num_devices == 1 and bool(runtime.gpu_names())
    learner = Learner(
        s,
        forward_encoder=encoders.forward,
        target_encoder=target_encoder,
        agent=made_agent,
        objectives=objectives,
        step=step,
        row=row,
        agent_steps=agent_steps,
        updates=plan.updates,
        target_features=target_features,
        precision=_precision(s, encoders.forward, precision),
        xla=xla_by_default if s.use_xla is None else s.use_xla,
        strategy=runtime.strategy(s.num_devices),
    )
    return Model(spaces, learner, policy, plan, encoders, needs, watched.read)


def agent(context: AgentContext) -> Agent:
    s = context.settings
    with context.seeded("agent"):
        made = part("agent_ctor", s.memory_ctor or s.agent_ctor, Agent, context)
    kind = {0: "continuous", 1: "discrete"}.get(context.spaces.choices, "multi-discrete")
    if kind not in made.action_kinds:
        fixes = {"discrete": "Add --config dqn or --config ppo", "continuous": "Use --config tuned or --config ppo"}
        fix = fixes.get(kind, "Add --config qmix for a team, or --config slateq for slates")
        raise InputError(f"{s.task} has {kind} actions, which {s.agent_ctor.__name__} cannot take. {fix}.")
    return made


def _plan(s: Settings, agent: Agent) -> Plan:
    if s.episodes:
        return Plan(0, 0, s.pretraining_updates, offline_updates=s.num_updates or 0)
    rollout = agent.on_policy
    if not rollout:
        return Plan(s.agent_steps, s.random_steps, s.pretraining_updates, *s.round)
    if rollout.steps % s.batch_size or rollout.steps % s.num_envs:
        raise InputError(
            f"{type(agent).__name__}'s rollouts of {rollout.steps} steps must be a multiple of batch_size="
            f"{s.batch_size} and of num_envs={s.num_envs}. Change one of the three."
        )
    updates = rollout.epochs * rollout.steps // s.batch_size
    return Plan(s.agent_steps, s.random_steps, s.pretraining_updates, rollout.steps, updates)


def _once_per_view(encoder: network.Network) -> Callable[[tf.Tensor], tf.Tensor]:
    """Wraps the encoder, so that two parts that ask for the features of the same images share one pass."""
    latest: collections.deque[tuple[tf.Tensor, tf.Tensor]] = collections.deque(maxlen=4)

    def features(images: tf.Tensor) -> tf.Tensor:
        for seen, encoded in latest:
            if seen is images:
                return encoded
        latest.append((images, devices.encode(encoder, images)))
        return latest[-1][1]

    return features


def _objectives(s: Settings, context: Context) -> dict[str, tuple[Objective, float]]:
    """The objectives and their weights. Each starts from the random stream of its place in the list."""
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


def _precision(s: Settings, encoder: network.Network, earlier: str | None) -> str:
    applies = any(isinstance(module, FRNConv | ReluConv) for module in (encoder, *encoder.submodules))
    if s.precision == "bfloat16" and not applies:
        raise InputError("precision='bfloat16' needs FRNConv or ReluConv, and this e_ctor has neither. Set 'float32'.")
    if s.precision != "auto":
        return s.precision
    return earlier or ("bfloat16" if applies and bfloat16_is_native() else "float32")


def replay_fields(s: Settings, spaces: Spaces, agent: Agent) -> dict[str, Field]:
    """The fields that the replay and the episode files store for each step."""
    fields = {"image": Field(s.image_shape, "uint8", observed=True)}
    if spaces.state_size:
        fields["state"] = Field((spaces.state_size,), observed=True)
    fields |= {"action": Field((spaces.action_dim,)), "reward": Field(), "discount": Field(), **spaces.fields}
    for name, shape in agent.records.items():
        if name in (*fields, "state", "pixels", "first", "last", "fault"):
            raise InputError(f"{type(agent).__name__} records '{name}', which a step already has. Rename it.")
        fields[name] = Field(tuple(shape))
    return fields


def _check_needs(s: Settings, asker: Agent | Objective, earlier_views: dict[str, Any]) -> None:
    """Refuses a part whose views or horizon no batch can have."""
    if not (isinstance(asker.horizon, int) and asker.horizon >= 0):
        raise InputError(f"{type(asker).__name__}'s horizon must be a whole number, not {asker.horizon!r}.")
    for view, place in asker.views.items():
        name = f"{type(asker).__name__}'s view '{view}'"
        if isinstance(place, Copy):
            is_valid = place.of in (*earlier_views, *asker.views)
        else:
            offset = place.first if isinstance(place, Span) else place
            is_valid = isinstance(offset, int) and offset >= 0
        if not is_valid:
            raise InputError(f"{name} needs a whole offset of 0 or more, not {place!r}.")
        if earlier_views.get(view, place) != place or (view in BOOTSTRAP_VIEWS and isinstance(asker, Objective)):
            raise InputError(f"{name} has a name that is already taken. Rename it.")
        if isinstance(place, Copy) and s.inputs == "state":
            raise InputError(f"{name} is an augmented image, and inputs='state' has none. Leave one of them out.")


def _row_format(s: Settings, spaces: Spaces, agent: Agent, objectives: Sequence[Objective]) -> RowFormat:
    """The format of a batch that has the views, fields and horizon of every part."""
    views: dict[str, Any] = {"x0": 0}
    if agent.reads_x1 or any(isinstance(objective, CEB) and objective.future_is_x1 for objective in objectives):
        views["x1"] = s.n_step
    parts: list[Agent | Objective] = [agent, *objectives]
    for each in parts:
        _check_needs(s, each, views)
        views |= each.views
    if s.batch_size % agent.sequence_length or (agent.on_policy and agent.sequence_length > 1):
        raise InputError(
            f"{type(agent).__name__}'s sequences of {agent.sequence_length} steps need a batch_size that they divide, "
            f"which is {s.batch_size}, and an off-policy agent."
        )
    # Images are dear to copy, so a batch holds further ones only for an agent that observes them.
    fields = replay_fields(s, spaces, agent)
    fields = {name: field for name, field in fields.items() if field.dtype != "uint8" or name in agent.observes}
    return RowFormat(
        rows=s.batch_size,
        views={view: place for view, place in views.items() if not isinstance(place, Copy)},
        fields=fields,
        frame_stack=s.frame_stack,
        n_step=s.n_step,
        gamma=s.gamma,
        image_shape=s.image_shape,
        horizon=max(each.horizon for each in parts),
        sequence_length=agent.sequence_length,
        state_fields=spaces.state_fields,
        copies={view: place for view, place in views.items() if isinstance(place, Copy)},
    )


def sampler(s: Settings, made: Model, capacity: int, plan: Plan) -> dataset.Sampler:
    """A sampler on an empty replay of `capacity` steps."""

    def augmentations(ctors: Sequence[Any]) -> list[Augmentation]:
        context = ImageContext(*s.frame_shape, s.frame_stack, s.shift_pad)
        return [part("augmentations", ctor, Augmentation, context) for ctor in ctors if s.inputs != "state"]

    agent, row = made.learner.agent, made.learner.row
    by_default = [RandomShift] if s.image_aug_type and s.shift_pad else []
    row = dataclasses.replace(
        row,
        augmentations=augmentations(by_default if s.augmentations is None else s.augmentations),
        copies={view: Copy(copy.of, augmentations(copy.augmentations)) for view, copy in row.copies.items()},
    )
    if row.embedding_size and (row.augmentations or row.copies):
        raise InputError(
            "A pretrained encoder embeds each image once, so none can be augmented. Set image_aug_type=None, "
            "and leave out other augmentations."
        )
    _augment_blank_images(row)
    on_policy = agent.on_policy and plan.agent_steps
    if on_policy:
        capacity = plan.steps_per_round
    fields, num_envs = replay_fields(s, made.spaces, agent), s.num_envs if plan.agent_steps else 1
    replay = Replay(
        steps_kept(s, made, capacity, plan), fields, num_envs, getattr(made.encoders.forward, "embed", None)
    )
    common = replay, row, capacity, s.seed, plan.collected_before
    free_on_card = machine.gpu_free_bytes() if runtime.gpu_names() else None
    on_device = footprint.replay_goes_on_device(s, made.bytes_needed, free_on_card) and not row.embedding_size
    if on_policy:
        return Rollouts(*common, pretraining_updates=s.pretraining_updates, updates_per_round=plan.updates_per_round)
    resident = ResidentImages(replay, row) if on_device else None
    return dataset.Sampler(*common, s.replay_recency, resident, s.replay_group_size)


def steps_kept(s: Settings, made: Model, capacity: int, plan: Plan) -> int:
    """The replay's size. An on-policy agent's batches do not lag, but it pretrains on all of the random steps."""
    if made.learner.agent.on_policy:
        return dataset.steps_kept(max(capacity, plan.random_steps), made.learner.row, 0, s.num_envs)
    return dataset.steps_kept(capacity, made.learner.row, plan.steps_per_round, s.num_envs)


def _augment_blank_images(row: RowFormat) -> dict[str, Any]:
    """Augments a blank batch, so that a mistake in an augmentation shows before the run starts."""
    rows = 2 * row.sequence_length
    blank = {
        view: np.zeros(spec.shape, np.uint8) for view, spec in row.spec(rows)["images"].items() if view in row.views
    }
    return row.augment(blank, row.draw(0, rows))


def check_draws_are_seeded(update: graph.UpdateGraph, policy: Policy, row: RowFormat) -> None:
    """Refuses parts that draw from TensorFlow's own generator, since a resumed run would then end differently."""
    augment = tf.function(lambda: _augment_blank_images(row), autograph=False).get_concrete_function()
    for drawer, traced in {
        "The update": update.traced,
        "The policy": policy.check(),
        "An augmentation": augment,
    }.items():
        if traced and (ops := graph.unseeded_draws(traced)):
            raise InputError(
                f"{drawer} draws from TensorFlow's own generator, as dropout does ({ops[0]}). That cannot be saved, "
                "so a resumed run would differ. Leave it out, or draw from the `noise` or generator that the part gets."
            )
