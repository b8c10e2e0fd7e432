"""From settings to parts. Only this module hands settings out."""

import contextlib
import dataclasses
import functools
import random
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.specs import tensor_spec

from pisac import seeds
from pisac.agent import variables
from pisac.agent.learner import Learner, UpdateOptions
from pisac.agent.networks import Actor, Critic
from pisac.agent.optimizer import Adam
from pisac.agent.policy import PixelPolicy
from pisac.agent.schedules import scheduled
from pisac.config import checks
from pisac.config.settings import Settings
from pisac.data import dataset
from pisac.data.replay import Replay
from pisac.encoders import FRNConv
from pisac.encoders.precision import bfloat16_is_native
from pisac.envs import dm_control_env, gym_env
from pisac.envs.pixels import PixelEnvironment
from pisac.errors import InputError
from pisac.objectives import CEB, Context, Objective
from pisac.objectives.ceb import CEBOptions
from pisac.sac_agent import SacAgent
from pisac.storage import checkpoints, snapshots
from pisac.storage.run_dir import RunDir
from pisac.training import memory, runtime
from pisac.training.loop import Interval, Plan


@dataclasses.dataclass(frozen=True)
class Model:
    learner: Learner
    policy: PixelPolicy
    row: dataset.RowFormat
    encoders: list[Any]  # The forward one first.
    memory: dict[str, float]


def environment(s: Settings) -> PixelEnvironment:
    common = {
        "frame_shape": s.frame_shape,
        "frame_stack": s.frame_stack,
        "action_repeat": s.action_repeat,
        "distractor": s.distractor,
        "seed": s.seed,
    }
    if s.domain_name == "gym":
        return gym_env.load(s.task_name, **common)
    return dm_control_env.load(s.domain_name, s.task_name, render_quality=s.render_quality, **common)


def plan(s: Settings) -> Plan:
    return Plan(s.agent_steps, s.initial_collect_steps, _pretraining(s), s.collect_steps_per_iteration, s.collect_every)


def intervals(s: Settings) -> dict[str, Interval]:
    chosen = {
        "log": (s.log_env_interval, 1000),
        "evaluate": (s.eval_env_interval, 10_000),
        "snapshot": (s.snapshot_env_interval, 50_000),
        "checkpoint": (s.checkpoint_env_interval, 10_000),
    }
    return {
        name: Interval(default_frames if steps is None else steps * s.action_repeat, s.action_repeat)
        for name, (steps, default_frames) in chosen.items()
    }


def replay_steps(s: Settings) -> int:
    """The most agent steps that this run's replay will hold."""
    return min(s.replay_buffer_capacity, s.agent_steps)


def sampler(s: Settings, row: dataset.RowFormat, action_dim: int, capacity: int, run_plan: Plan) -> dataset.Sampler:
    replay = Replay(dataset.steps_kept(capacity, row, run_plan.steps_per_round), s.frame_shape, action_dim)
    return dataset.Sampler(replay, row, s.batch_size, capacity, s.seed, run_plan.collected_before)


def model(
    s: Settings,
    action_minimum: Any,
    action_maximum: Any,
    steps_in_memory: int | None = None,
    precision: str | None = None,
) -> Model:
    """All networks and optimisers, as the seed starts them.

    `steps_in_memory` is the replay's size, if the model is to be trained and so must fit beside one. `precision` is
    what 'auto' chose earlier in the run.
    """
    checks.check_networks(s)
    action_spec = tensor_spec.BoundedTensorSpec(
        (len(action_minimum),), tf.float32, action_minimum, action_maximum, "action"
    )
    observation_spec = tf.TensorSpec((*s.frame_shape[:2], s.frame_shape[2] * s.frame_stack), tf.uint8, "pixels")
    encoders = _Encoders(s, observation_spec, steps_in_memory)
    forward, target = encoders.made[0], encoders.make()
    step = tf.Variable(0, dtype=tf.int64, trainable=False)
    agent = _agent(s, action_spec)
    shape = tuple(observation_spec.shape)
    objectives, weights = _objectives(
        s, Context(shape, len(action_minimum), s.frame_stack, s.conv_feature_dim, forward, step, encoders.make)
    )
    row = _row_format(s, objectives)
    options = UpdateOptions(
        batch_spec=row.spec(s.batch_size, s.frame_shape, len(action_minimum)),
        pretraining_steps=_pretraining(s),
        shared_encoder_pass=s.shared_encoder_pass,
        use_critic_grad=s.use_critic_grad,
        use_augmented_q=s.use_augmented_q,
        target_tau=s.target_update_tau,
        target_period=s.target_update_period,
        precision=_precision(s, forward, precision),
        compiled=s.use_tf_functions,
        xla=s.use_tf_functions and bool(runtime.gpu_names()) if s.use_xla is None else s.use_xla,
        report_gradients=s.summarize_grads_and_vars,
    )
    optimizers = _optimizers(s, forward, agent, objectives)
    learner = Learner(forward, target, agent, objectives, weights, optimizers, step, s.seed, options)
    return Model(learner, PixelPolicy(forward, agent.actor, observation_spec), row, encoders.made, encoders.memory)


def trace(s: Settings, learner: Learner, sac: bool) -> None:
    """Builds the update's graph now, so that a mistake in a user's part is found before the run starts."""
    graph = learner.graph(sac, bool(learner.objectives))
    if learner.options.xla and not graph.compiles_with_xla():
        if s.use_xla:
            raise InputError("This update does not compile with XLA. Set use_xla=False.")
        learner.options = dataclasses.replace(learner.options, xla=False)
        learner.graph.cache_clear()


def start_encoders_from(run: str, encoders: list[Any]) -> None:
    try:
        weights = checkpoints.under("forward_encoder/", snapshots.read(RunDir(run)).variables)
    except InputError as error:
        raise InputError(f"init_encoder_from: {error}") from None
    for encoder in encoders:
        if problem := variables.mismatch(variables.named(encoder), weights):
            raise InputError(
                f"init_encoder_from={run!r} has another encoder: {problem}. "
                "Use its frame_shape, frame_stack, conv_feature_dim and encoder settings."
            )
        variables.assign(variables.named(encoder), weights)


@contextlib.contextmanager
def _seeded(seed: int, part: str) -> Iterator[None]:
    """Each part has a stream of its own, so turning one on or off leaves the others' starting weights alone."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    tf.keras.utils.set_random_seed(seeds.derive(seed, "weights", part))
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


class _Encoders:
    """Makes the forward encoder at once, and others on request."""

    def __init__(self, settings: Settings, spec: tf.TensorSpec, steps_in_memory: int | None) -> None:
        self._settings, self._spec, self._steps_in_memory = settings, spec, steps_in_memory
        self.made: list[Any] = []
        self.memory = memory.estimate(settings, steps_in_memory or 0)
        self.make(learned=True)

    def make(self, ctor: Callable | None = None, learned: bool = False) -> Any:
        s, name = self._settings, f"encoder{len(self.made)}"
        with _seeded(s.seed, name), variables.untrainable(s.freeze_encoder or not learned):
            encoder = (ctor or s.e_ctor)(self._spec, output_dim=s.conv_feature_dim, name=name)
            if self._steps_in_memory is not None and not self.made and isinstance(encoder, FRNConv):
                sizes = encoder.activation_sizes
                self.memory = memory.estimate(s, self._steps_in_memory, sum(sizes), sizes[-1] * s.conv_feature_dim)
                memory.check(self.memory)
            output = encoder.create_variables(self._spec)
        if getattr(output, "shape", None) != (s.conv_feature_dim,):
            raise InputError(
                f"An encoder must return (features [B, output_dim={s.conv_feature_dim}], state), not {output}."
            )
        if not learned:
            source = variables.named(self.made[0])
            if problem := variables.mismatch(variables.named(encoder), source):
                raise InputError(
                    f"An encoder that follows the forward one by soft updates must have its shape, but {problem}. "
                    "Make b_ctor the same as e_ctor, or set enc_ema_tau=None."
                )
            variables.assign(variables.named(encoder), source)
        self.made.append(encoder)
        return encoder


def _pretraining(s: Settings) -> int:
    return s.initial_feature_step if s.has_objectives else 0


def _precision(s: Settings, encoder: Any, earlier: str | None) -> str:
    applies = any(isinstance(module, FRNConv) for module in (encoder, *encoder.submodules))
    if s.precision == "bfloat16" and not applies:
        raise InputError("precision='bfloat16' acts on FRNConv alone, which this e_ctor does not use. Set 'float32'.")
    if s.precision != "auto":
        return s.precision
    return earlier or ("bfloat16" if applies and bfloat16_is_native() else "float32")


def _agent(s: Settings, action_spec: Any) -> SacAgent:
    make_critic = functools.partial(
        Critic,
        s.conv_feature_dim,
        action_spec.shape[0],
        s.critic_obs_fc_layers,
        s.critic_action_fc_layers,
        s.critic_joint_fc_layers,
        s.critic_kernel_init,
        s.critic_last_kernel_init,
    )
    with _seeded(s.seed, "actor"):
        actor = Actor(s.conv_feature_dim, action_spec, s.actor_fc_layers, s.actor_kernel_init, s.normal_proj_net)
    with _seeded(s.seed, "critics"):
        return SacAgent(actor, make_critic, s.gamma, s.reward_scale_factor, s.td_errors_loss_fn)


def _objectives(s: Settings, context: Context) -> tuple[dict[str, Objective], dict[str, float]]:
    options = CEBOptions(
        backward_encoder=s.b_ctor,
        forward_head=s.e_head_ctor,
        backward_head=s.b_head_ctor,
        z_dim=s.ceb_feature_dim,
        sees_actions=s.ceb_action_condition,
        sees_rewards=s.ceb_backward_encode_rewards,
        beta=scheduled(s.ceb_beta, s.ceb_beta_schedule),
        generative_ratio=s.ceb_generative_ratio,
        decodes_rewards=s.ceb_generative_items != 1,
        backward_tau=s.enc_ema_tau,
        probe=s.train_next_frame_decoder,
    )
    entries: list[Any] = [*[functools.partial(CEB, options=options)] * s.learn_ceb, *s.objectives]
    objectives: dict[str, Objective] = {}
    weights = {}
    for index, entry in enumerate(entries):
        ctor, weight = entry if isinstance(entry, tuple) else (entry, 1.0)
        with _seeded(s.seed, f"objective{index}"):
            objective = ctor(context)
        if not isinstance(objective, Objective):
            raise InputError(f"objectives: {type(objective).__name__} must subclass pisac.objectives.Objective.")
        name = type(objective).__name__
        name += f"_{index}" if name in objectives else ""
        objectives[name], weights[name] = objective, weight
    return objectives, weights


def _row_format(s: Settings, objectives: dict[str, Objective]) -> dataset.RowFormat:
    offsets = {"x0": 0, "x1": s.n_step} | ({"x0_again": 0, "x1_again": s.n_step} if s.use_augmented_q else {})
    for name, objective in objectives.items():
        for view, offset in objective.views.items():
            if not isinstance(offset, int) or offset < 0:
                raise InputError(f"{name}'s view '{view}' needs a whole offset of 0 or more, not {offset!r}.")
            if view in dataset.BOOTSTRAP_VIEWS or offsets.setdefault(view, offset) != offset:
                raise InputError(f"{name}'s view '{view}' has a name that is already taken. Rename it.")
    return dataset.RowFormat(offsets, s.frame_stack, s.n_step, s.gamma, s.shift_pad if s.image_aug_type else 0)


def _optimizers(s: Settings, encoder: Any, agent: SacAgent, objectives: dict[str, Objective]) -> dict[str, Adam]:
    def of_sac(trained: variables.Variables, rate: float, schedule: str | None) -> Adam:
        return Adam(trained, scheduled(rate, schedule), s.gradient_clipping)

    def of_features(trained: variables.Variables) -> Adam:
        return Adam(trained, scheduled(s.feature_lr, s.feature_lr_schedule), s.feature_grad_clip)

    of_encoder = variables.trainable(encoder, "forward_encoder")
    taken = set(map(id, of_encoder.values()))
    of_objectives = {
        name: variable
        for key, objective in objectives.items()
        for name, variable in variables.trainable(objective, f"objectives/{key}").items()
        if id(variable) not in taken
    }
    of_critics = variables.trainable(agent.critics, "agent/critics")
    if not s.shared_encoder_pass:
        of_critics |= of_encoder if s.use_critic_grad else {}
        of_objectives |= of_encoder if objectives else {}
    return {
        "critic": of_sac(of_critics, s.critic_learning_rate, s.critic_lr_schedule),
        "actor": of_sac(variables.trainable(agent.actor, "agent/actor"), s.actor_learning_rate, s.actor_lr_schedule),
        "alpha": of_sac({"agent/log_alpha": agent.log_alpha}, s.alpha_learning_rate, s.alpha_lr_schedule),
        "objectives": of_features(of_objectives),
    } | ({"encoder": of_features(of_encoder)} if s.shared_encoder_pass else {})
