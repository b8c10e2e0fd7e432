"""From settings to parts."""

import collections
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import numpy as np
import tensorflow as tf
from tf_agents.networks import network
from tf_agents.specs import BoundedTensorSpec

from pisac import machine
from pisac.agents import Agent, AgentContext
from pisac.agents.policy import Acting, Policy
from pisac.config import checks
from pisac.config.settings import Settings
from pisac.core import devices, graph, variables
from pisac.core.types import Copy, Spaces
from pisac.data import dataset
from pisac.data.assembly import Assembly
from pisac.data.augmentations import Augmentation, ImageContext, RandomShift
from pisac.data.replay import Replay
from pisac.data.resident import ResidentImages
from pisac.data.rollouts import Rollouts
from pisac.data.rows import BOOTSTRAP_VIEWS, RowFormat
from pisac.encoders import FRNConv, ReluConv
from pisac.encoders.precision import bfloat16_is_native
from pisac.envs import dm_control_env, gym_env, pixels, renderer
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
    plan: Plan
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


def renderer_name(s: Settings) -> str:
    return "Gymnasium" if s.domain_name == "gym" else renderer.choose().name


def _plan(s: Settings, agent: Agent) -> Plan:
    if s.episodes:
        return Plan(0, 0, s.pretraining_updates, offline_updates=s.num_updates or 0)
    if not (rollout := agent.on_policy):
        return Plan(s.agent_steps, s.random_steps, s.pretraining_updates, *s.round)
    if rollout.steps % s.batch_size or rollout.steps % s.num_envs:
        raise InputError(
            f"{type(agent).__name__}'s rollouts of {rollout.steps} steps must be a multiple of batch_size="
            f"{s.batch_size} and of num_envs={s.num_envs}. Change one of the three."
        )
    updates = rollout.epochs * rollout.steps // s.batch_size
    return Plan(s.agent_steps, s.random_steps, s.pretraining_updates, rollout.steps, updates)


def part(setting: str, ctor: Callable, kind: type[Part], *arguments: Any) -> Part:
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
    """All networks and optimisers, as the seed starts them.

    With `replay_steps`, the model must fit in memory beside such a replay. `precision` is what 'auto' chose earlier.
    `plan` is for a run whose length does not follow from the settings and the agent.
    """
    checks.check_networks(settings)
    s = cast(Settings, watched := checks.Watched(settings))
    step = tf.Variable(0, dtype=tf.int64, trainable=False)
    with variables.sizes_checked(footprint.weight_counter()):
        encoders = Encoders(s, replay_steps)
        forward, target = encoders.forward, encoders.make()
        policy = _policy(s, spaces, encoders, step)
        plan = plan or _plan(s, policy.acting.agent)
        slow = _once_per_view(target)
        context = Context(
            observation_shape=tuple(encoders.input_spec.shape),
            action_dim=spaces.action_dim,
            frame_stack=s.frame_stack,
            feature_dim=encoders.feature_dim,
            forward_encoder=forward,
            step=step,
            make_encoder=encoders.make,
            target_features=slow,
            settings=s,
            updates=plan.updates,
        )
        objectives = _objectives(s, context)
    row = _row_format(s, [policy.acting.agent, *(objective for objective, _ in objectives.values())])
    needs = footprint.estimate(s, replay_steps or 0, *encoders.sizes, views=[*row.offsets, *row.copies])
    if replay_steps is not None:
        footprint.check(needs)
    spec = row.spec(s.batch_size, s.image_shape, spaces.action_dim, spaces.state_size)
    by_default = s.use_tf_functions and s.num_devices == 1 and bool(runtime.gpu_names())
    options = UpdateOptions(
        spec._replace(places=tf.TensorSpec([s.batch_size], tf.int32)) if policy.acting.agent.on_policy else spec,
        policy.acting.agent_steps,
        plan.updates,
        slow,
        _precision(s, forward, precision),
        xla=by_default if s.use_xla is None else s.use_xla,
        strategy=runtime.strategy(s.num_devices),
    )
    learner = Learner(s, forward, target, policy.acting.agent, objectives, step, options)
    return Model(spaces, learner, policy, plan, row, encoders, needs, watched.read)


def agent(s: Settings, feature_dim: int, action_spec: BoundedTensorSpec, discrete: bool, *keys: int | str) -> Agent:
    """`keys` choose other starting weights than the run's own."""
    seeded = functools.partial(variables.seeded, s.seed, *keys)
    with seeded("agent"):
        made = part("agent_ctor", s.agent_ctor, Agent, AgentContext(s, feature_dim, action_spec, seeded, discrete))
    if (kind := "discrete" if discrete else "continuous") not in made.action_kinds:
        fix = "Add --config dqn or --config ppo" if discrete else "Use --config tuned or --config ppo in its place"
        raise InputError(f"{s.task} has {kind} actions, which {type(made).__name__} cannot take. {fix}.")
    return made


def _policy(s: Settings, spaces: Spaces, encoders: Encoders, step: tf.Variable) -> Policy:
    bounds = spaces.action_minimum, spaces.action_maximum
    action_spec = BoundedTensorSpec((spaces.action_dim,), tf.float32, *bounds, "action")
    observed = pixels.observation(s.inputs, encoders.input_spec, tf.TensorSpec([spaces.state_size], name="state"))
    size = encoders.feature_dim + spaces.state_size
    made = agent(s, size, action_spec, spaces.discrete)
    agent_steps = functools.partial(_plan(s, made).collected_before, step, tf.maximum)
    policy = Policy(Acting(encoders.forward, made, step, agent_steps, observed, action_spec, size, spaces.discrete))
    with variables.seeded(s.seed, "first action"):  # Some layers make their weights when they are first called.
        policy.check()
    return policy


def _once_per_view(encoder: network.Network) -> Callable[[tf.Tensor], tf.Tensor]:
    """The encoder's features. A second part that asks for those of the same images causes no second pass."""
    latest: collections.deque[tuple[tf.Tensor, tf.Tensor]] = collections.deque(maxlen=4)

    def features(images: tf.Tensor) -> tf.Tensor:
        for seen, encoded in latest:
            if seen is images:
                return encoded
        latest.append((images, devices.encode(encoder, images)))
        return latest[-1][1]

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
    on_policy = made.learner.agent.on_policy and run_plan.agent_steps
    if on_policy:
        capacity = run_plan.steps_per_round
    size, lanes = steps_kept(s, made, capacity, run_plan), s.num_envs if run_plan.agent_steps else 1
    replay = Replay(size, s.image_shape, made.spaces.action_dim, made.spaces.state_size, lanes)
    common = replay, row, s.batch_size, capacity, s.seed, run_plan.collected_before
    free_on_card = machine.gpu_free_bytes() if runtime.gpu_names() else None
    on_device = footprint.replay_goes_on_device(s, made.bytes_needed, free_on_card)
    if on_policy:
        return Rollouts(
            *common, pretraining_updates=s.pretraining_updates, updates_per_round=run_plan.updates_per_round
        )
    # A GPU stacks and shifts images in no time, but on a CPU NumPy is faster than TensorFlow.
    from_host = Assembly if runtime.gpu_names() and s.inputs != "state" else None
    return dataset.Sampler(*common, s.replay_recency, ResidentImages if on_device else from_host)


def check_draws_are_seeded(made: Model, batches: dataset.Sampler, with_agent: bool) -> None:
    """Refuses parts that draw from TensorFlow's own generator, since a resumed run would then end differently."""
    row, learner = batches.row, made.learner
    blank = dict.fromkeys(row.offsets, tf.zeros((2, *made.encoders.input_spec.shape), tf.uint8))

    def augment() -> dict[str, tf.Tensor]:
        return row.augment(learner.options.batch_spec._replace(views=blank), row.draw(0, 2)).views

    draws = {
        "The update": learner.graph(with_agent, bool(learner.objectives)).unseeded_draws(),
        "The policy": made.policy.unseeded_draws(),
        "An augmentation": graph.unseeded_draws(tf.function(augment, autograph=False).get_concrete_function()),
    }
    for drawer, ops in draws.items():
        if ops:
            raise InputError(
                f"{drawer} draws from TensorFlow's own generator, as dropout does ({ops[0]}). That cannot be saved, "
                "so a resumed run would differ. Leave it out, or draw from the `noise` or generator that the part gets."
            )


def steps_kept(s: Settings, made: Model, capacity: int, run_plan: Plan) -> int:
    """An on-policy agent's batches do not lag, but it pretrains on all of the random steps."""
    if made.learner.agent.on_policy:
        return dataset.steps_kept(max(capacity, run_plan.random_steps), made.row, 0, s.num_envs)
    return dataset.steps_kept(capacity, made.row, run_plan.steps_per_round, s.num_envs)


def _precision(s: Settings, encoder: network.Network, earlier: str | None) -> str:
    applies = any(isinstance(module, FRNConv | ReluConv) for module in (encoder, *encoder.submodules))
    if s.precision == "bfloat16" and not applies:
        raise InputError("precision='bfloat16' needs FRNConv or ReluConv, and this e_ctor has neither. Set 'float32'.")
    if s.precision != "auto":
        return s.precision
    return earlier or ("bfloat16" if applies and bfloat16_is_native() else "float32")
