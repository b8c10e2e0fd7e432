"""Every setting of `train_pisac.train_eval`: its type, range, default and meaning."""

import dataclasses
import math
from typing import Annotated, Any, Literal, get_args

import gin

from pisac.config.schedules import count_steps, parse_schedule
from pisac.config.syntax import Reference, leaves
from pisac.config.tasks import FAMILIES, join_task
from pisac.config.values import Count, Fraction, Function, Positive, Rule, Size, Sizes, Weight, Whole
from pisac.errors import InputError, suggest

TARGET = "train_pisac.train_eval"
DEFAULT_FRAMES = 500_000
LONGEST_EPISODE = 108_000  # Frames, for a task that has no known limit. It is the usual one on Atari.

Seed = Annotated[int, Rule("from 0 to 2^63 - 1", lambda value: 0 <= value < 2**63)]
UpTo256 = Annotated[int, Rule("from 1 to 256", lambda value: 1 <= value <= 256)]
Decay = Annotated[float, Rule("of 0 or more, and below 1", lambda value: 0 <= value < 1)]
Schedule = Annotated[str, Rule("such as '0:1:0_70%:0.2:30%'", parse_schedule)]
Initializer = str | Function
DistractorKind = Literal["colors", "camera", "noise", "background"]


def distractor_parts(setting: Any) -> list[Any]:
    """The kinds and classes in the setting `distractor`. Kinds that are joined by + come in one fixed order."""
    if not isinstance(setting, str):
        return leaves(setting or ())
    named, kinds = {name.strip().lower() for name in setting.split("+")}, get_args(DistractorKind)
    for name in sorted(named):
        if name not in (*kinds, "none"):
            raise InputError(f"there is no distractor '{name}'. {suggest(name, kinds)}")
    return [kind for kind in kinds if kind in named]


Distractors = Annotated[str, Rule("such as 'colors+camera'", lambda value: distractor_parts(value) is not None)]
_ENCODER = Reference("pisac.encoders.FRNConv")
_HEAD = Reference("pisac.encoders.MVNormalDiagParamHead")


def _setting(group: str, default: Any, doc: str) -> Any:
    return dataclasses.field(default=default, metadata={"group": group, "doc": doc})


TASK, DATA, ENCODER, CEB, AGENT, SPEED = "Task", "Data", "Encoder", "CEB", "Agent", "Speed"
LENGTH, EVALUATION, OUTPUT = "Length", "Evaluation", "Output"


# fmt: off
@dataclasses.dataclass(frozen=True)
class Settings:
    """The settings of a run. The defaults are the paper's.

    `*_env_*` settings count agent steps, and an interval of 0 means never.
    """

    random_seed: Seed | None = _setting(TASK, None, "Decides every random draw. None draws a seed and records it.")
    domain_name: str = _setting(TASK, "cartpole", "A Control Suite domain, or a family of tasks such as 'gym'.")
    task_name: str = _setting(TASK, "swingup", "A task of that domain, or its name in that family.")
    inputs: Literal["pixels", "state", "both"] = _setting(
        TASK, "pixels", "What the agent sees: images, the simulator's own observation, or both.")
    frame_shape: tuple[Size, Size, Size] = _setting(TASK, (84, 84, 3), "Height, width and channels of one image.")
    frame_stack: Size = _setting(TASK, 3, "Images in an observation, K.")
    action_repeat: Size = _setting(TASK, 4, "Frames in an agent step.")
    render_quality: Literal["full", "plain", "coarse"] = _setting(
        TASK, "full", "'plain' turns off shadows, reflections and multisampling. 'coarse' also uses fewer polygons.")
    distractor: DistractorKind | Distractors | Function | tuple[DistractorKind | Function, ...] | None = _setting(
        TASK, None, "Changes the task's looks, and not its physics: a kind, several joined by +, a class, or a list.")
    distractor_strength: Weight = _setting(TASK, 1.0, "Multiplies the size of its changes.")

    initial_collect_steps: Count = _setting(DATA, 1000, "Uniformly random agent steps before the first update.")
    initial_collect_frames: Count | None = _setting(DATA, None, "The same in frames, and wins over it.")
    frames_per_random_action: Size = _setting(
        DATA, 1, "Each of those actions is held for at least this long, so that the body gets somewhere.")
    frames_per_update: Size | None = _setting(DATA, None, "One update for this many frames. Wins over the next two.")
    collect_every: Size = _setting(DATA, 1, "Updates after each round of collection.")
    collect_steps_per_iteration: Size = _setting(DATA, 1, "Agent steps in a round of collection.")
    num_envs: UpTo256 = _setting(DATA, 1, "Environments that collect side by side. Above 1, each has a process.")
    episodes: str | None = _setting(DATA, None, "A folder of episodes to learn from offline, collecting nothing.")
    replay_buffer_capacity: Count = _setting(DATA, 100_000, "Agent steps that batches are drawn from.")
    replay_recency: Positive = _setting(
        DATA, 1.0, "Above 1, recent steps are sampled more often: the oldest share s gets s^this of the rows.")
    replay_group_size: Size = _setting(
        DATA, 1, "A batch's rows come in groups of this many from nearby steps, which CEB must then tell apart.")
    batch_size: Count = _setting(DATA, 256, "Rows in a batch, B.")
    image_aug_type: Literal["random_shifting"] | None = _setting(DATA, "random_shifting", "None turns shifts off.")
    augmentations: tuple[Function, ...] | None = _setting(
        DATA, None, "Applied to every view, in order, in place of `image_aug_type`.")
    shift_pad: Whole = _setting(DATA, 4, "The largest random shift, in pixels.")
    n_step: Size = _setting(DATA, 1, "Rewards that the critic's target sums before it bootstraps.")

    e_ctor: Function = _setting(ENCODER, _ENCODER, "Makes the forward encoder and its target.")
    conv_feature_dim: Size = _setting(ENCODER, 50, "Size of the encoder's feature.")
    encode_state: bool | None = _setting(
        ENCODER, None, "With inputs='state', an MLP's feature joins the state. None does so if there is an objective.")
    objectives: tuple[Function | tuple[Function, Weight], ...] = _setting(
        ENCODER, (), "Auxiliary objectives beside CEB, each `@name` or `(@name, weight)`.")
    initial_feature_step: Whole = _setting(ENCODER, 0, "Updates of the objectives alone, before the agent learns.")
    feature_lr: Weight = _setting(ENCODER, 3e-4, "Learning rate of the objectives.")
    feature_lr_schedule: Schedule | None = _setting(ENCODER, None, "Multiplies `feature_lr`.")
    feature_grad_clip: Positive | None = _setting(ENCODER, None, "Largest norm of each of their gradient tensors.")
    agent_gradient_ratio: Weight | None = _setting(
        ENCODER, None, "In the shared pass, scales the agent's gradient at the feature to this times the objectives'.")
    init_encoder_from: str | None = _setting(ENCODER, None, "A run whose forward encoder starts all encoders here.")
    freeze_encoder: bool = _setting(ENCODER, False, "Keeps all encoders as they start.")

    learn_ceb: bool = _setting(CEB, True, "Trains with the Conditional Entropy Bottleneck.")
    b_ctor: Function = _setting(CEB, _ENCODER, "Makes the backward encoder.")
    e_head_ctor: Function | None = _setting(CEB, _HEAD, "Makes the forward head. With None the feature is the mean.")
    b_head_ctor: Function | None = _setting(CEB, _HEAD, "Makes the backward head. With None the feature is the mean.")
    ceb_feature_dim: Size = _setting(CEB, 50, "Size of z.")
    ceb_action_condition: bool = _setting(CEB, True, "The forward head also sees the next K actions.")
    ceb_backward_encode_rewards: bool = _setting(CEB, True, "The backward head also sees K rewards.")
    ceb_beta: Weight = _setting(CEB, 0.01, "Weight of the residual information, β. 0 turns compression off.")
    ceb_beta_schedule: Schedule | None = _setting(CEB, None, "Multiplies `ceb_beta`.")
    ceb_generative_ratio: Fraction = _setting(CEB, 0.0, "Share of the decoders' error against the contrastive term.")
    ceb_generative_items: Annotated[int, Rule("of 1 or 2", lambda value: value in (1, 2))] | None = _setting(
        CEB, None, "1 decodes only pixels; otherwise rewards too.")
    enc_ema_tau: Fraction | None = _setting(
        CEB, 0.05, "How fast the backward encoder follows the forward one. With None it is learned.")
    train_next_frame_decoder: bool = _setting(CEB, False, "Trains a probe that draws the future from z.")

    agent_ctor: Function = _setting(AGENT, Reference("pisac.sac_agent.SacAgent"), "Makes the agent.")
    memory_ctor: Function | None = _setting(AGENT, None, "Makes an agent with memory around it, such as `@Recurrent`.")
    actor_ctor: Function = _setting(AGENT, Reference("pisac.networks.Actor"), "Makes its actor.")
    critic_ctor: Function = _setting(AGENT, Reference("pisac.networks.Critic"), "Makes each of its critics.")
    hooks: tuple[Function, ...] = _setting(AGENT, (), "Each is called with the run, at its own interval.")
    use_critic_grad: bool = _setting(AGENT, True, "The critic's loss trains the encoder.")
    use_augmented_q: bool = _setting(AGENT, False, "Averages targets and adds losses over two shifts, as DrQ does.")
    actor_fc_layers: Sizes | None = _setting(AGENT, (256, 256), "The actor's hidden layers.")
    critic_obs_fc_layers: Sizes | None = _setting(AGENT, None, "A critic's layers on the feature.")
    critic_action_fc_layers: Sizes | None = _setting(AGENT, None, "A critic's layers on the action.")
    critic_joint_fc_layers: Sizes | None = _setting(AGENT, (256, 256), "A critic's layers on both.")
    actor_kernel_init: Initializer = _setting(AGENT, "glorot_uniform", "Initialiser of the actor's hidden layers.")
    critic_kernel_init: Initializer = _setting(AGENT, "glorot_uniform", "Initialiser of a critic's hidden layers.")
    critic_last_kernel_init: Initializer = _setting(AGENT, "glorot_uniform", "Initialiser of a critic's last layer.")
    normal_proj_net: Function = _setting(
        AGENT, Reference("pisac.sac_agent.sac_normal_projection_net"), "Makes the actor's last layer.")
    target_update_tau: Fraction = _setting(AGENT, 0.005, "How fast the target critics and target encoder follow.")
    target_update_period: Count = _setting(AGENT, 1, "Updates between their soft updates.")
    actor_learning_rate: Weight = _setting(AGENT, 3e-4, "Learning rate of the actor.")
    critic_learning_rate: Weight = _setting(AGENT, 3e-4, "Learning rate of the critics.")
    alpha_learning_rate: Weight = _setting(AGENT, 3e-4, "Learning rate of the temperature.")
    actor_lr_schedule: Schedule | None = _setting(AGENT, None, "Multiplies `actor_learning_rate`.")
    critic_lr_schedule: Schedule | None = _setting(AGENT, None, "Multiplies `critic_learning_rate`.")
    alpha_lr_schedule: Schedule | None = _setting(AGENT, None, "Multiplies `alpha_learning_rate`.")
    td_errors_loss_fn: Function | None = _setting(
        AGENT, None, "Gives a loss per row from (targets, predictions). None is the squared error.")
    gamma: Fraction = _setting(AGENT, 0.99, "Discount per agent step.")
    reward_scale_factor: float = _setting(AGENT, 1.0, "Multiplies rewards in the critic's target.")
    gradient_clipping: Positive | None = _setting(AGENT, None, "Largest norm of each of the agent's gradient tensors.")
    adam_beta_2: Decay = _setting(AGENT, 0.999, "Adam's decay of squared gradients, for agent, encoder and objectives.")

    shared_encoder_pass: bool = _setting(SPEED, False, "One pass of the encoder serves the critic and the objectives.")
    precision: Literal["float32", "bfloat16", "auto"] = _setting(
        SPEED, "float32", "Of the convolutions in an update. 'auto' takes bfloat16 where the hardware has it.")
    use_xla: bool | None = _setting(SPEED, None, "Compiles the update with XLA. None does so on a GPU, if it compiles.")
    replay_device: Literal["host", "device", "auto"] = _setting(
        SPEED, "auto", "Where batches' images are gathered and augmented. 'auto' takes a GPU that has room for them.")
    updates_per_call: Size = _setting(SPEED, 1, "Has no effect: each update is one call of TensorFlow.")
    num_devices: UpTo256 = _setting(SPEED, 1, "Devices that share the encoders' passes. With no GPU, at most 8.")
    use_tf_functions: bool = _setting(SPEED, True, "False runs the update eagerly, for a debugger.")

    num_frames: Count | None = _setting(
        LENGTH, None, "The budget in frames, action repeat included. With neither budget set, 500,000.")
    num_env_steps: Count | None = _setting(LENGTH, None, "The budget in agent steps. `num_frames` wins over it.")
    num_updates: Count | None = _setting(LENGTH, None, "The budget of an offline run, after any pretraining.")
    early_stop_return: float | None = _setting(LENGTH, None, "Finishes at the first evaluation that reaches this.")

    num_eval_episodes: Size = _setting(EVALUATION, 10, "Episodes in an evaluation.")
    eval_env_interval: Whole | None = _setting(EVALUATION, None, "None goes by `frames_per_eval`.")
    frames_per_eval: Whole = _setting(EVALUATION, 10_000, "Frames between evaluations. Offline, it counts updates.")
    greedy_eval_policy: bool = _setting(EVALUATION, True, "Evaluates the mean action, not a sample.")
    eval_metrics_callback: Function | None = _setting(
        EVALUATION, None, "Called with each evaluation's results and the agent step. Never stored.")

    checkpoint_env_interval: Whole | None = _setting(OUTPUT, None, "None is every 10,000 frames.")
    snapshot_env_interval: Whole | None = _setting(OUTPUT, None, "None is every 50,000 frames.")
    log_env_interval: Whole | None = _setting(OUTPUT, None, "Between rows of train.csv. None is every 1,000 frames.")
    summary_interval: Whole = _setting(OUTPUT, 1000, "Updates between the losses' points in TensorBoard.")
    image_summary_interval: Whole | None = _setting(OUTPUT, None, "In updates. None is once per evaluation.")
    summaries_flush_secs: Positive = _setting(OUTPUT, 10.0, "Seconds between writes of TensorBoard's file.")
    debug_summaries: bool = _setting(OUTPUT, False, "Adds histograms of the batch, z, logits and TD errors.")
    summarize_grads_and_vars: bool = _setting(OUTPUT, False, "Adds histograms of gradients and weights.")
    keep_episodes: bool = _setting(OUTPUT, False, "Keeps the episode files that the replay no longer needs.")
    profile_steps: tuple[Whole, Whole] | None = _setting(OUTPUT, None, "First and last update of a profiler trace.")
    baseline_log_fn: Function | None = _setting(
        OUTPUT, None, "Called at the start with the run folder, domain, task and action repeat. Never stored.")
    drivers_in_graph: bool = _setting(OUTPUT, True, "Has no effect. The authors' README suggests it.")
# fmt: on

    @property
    def task(self) -> str:
        return join_task(self.domain_name, self.task_name)

    @property
    def on_gymnasium(self) -> bool:
        return self.domain_name in FAMILIES

    @property
    def seed(self) -> int:
        assert self.random_seed is not None, "A run draws its seed before anything is built."
        return self.random_seed

    @property
    def agent_steps(self) -> int:
        """The budget, rounded up to whole agent steps."""
        if self.num_frames is None and self.num_env_steps is not None:
            return self.num_env_steps
        return -(-(self.num_frames or DEFAULT_FRAMES) // self.action_repeat)

    @property
    def random_steps(self) -> int:
        """The agent steps of random actions, rounded up so that all environments take equally many."""
        frames = self.initial_collect_frames
        steps = self.initial_collect_steps if frames is None else -(-frames // self.action_repeat)
        return steps + -steps % self.num_envs

    @property
    def steps_per_random_action(self) -> int:
        return -(-self.frames_per_random_action // self.action_repeat)

    @property
    def round(self) -> tuple[int, int]:
        """The agent steps that are collected in a row, and the updates that follow them."""
        if self.frames_per_update is None:
            return self.collect_steps_per_iteration, self.collect_every
        common = math.gcd(self.frames_per_update, self.action_repeat)
        return self.frames_per_update // common, self.action_repeat // common

    @property
    def has_objectives(self) -> bool:
        return self.learn_ceb or bool(self.objectives)

    @property
    def has_encoder(self) -> bool:
        return self.inputs != "state" or (self.has_objectives if self.encode_state is None else self.encode_state)

    @property
    def pretraining_updates(self) -> int:
        return self.initial_feature_step if self.has_objectives else 0

    @property
    def image_shape(self) -> tuple[int, int, int]:
        """The shape of one image that the agent sees. Height and width are 0 if it sees none."""
        return (0, 0, self.frame_shape[2]) if self.inputs == "state" else self.frame_shape

    def count_steps(self, steps: int | str) -> int:
        """Converts a share of the budget, such as '60%', to agent steps, or offline to updates."""
        return count_steps(steps, self.num_updates or self.agent_steps)

    def stops_at(self, eval_return: float | None) -> bool:
        """Whether this evaluation return ends the run early."""
        return self.early_stop_return is not None and eval_return is not None and eval_return >= self.early_stop_return

    def frames_between(self, steps: int | None, default_frames: int) -> int:
        """Converts an `*_env_interval` setting from agent steps to frames."""
        return default_frames if steps is None else steps * self.action_repeat


gin.external_configurable(Settings, name="train_eval", module="pisac.train_pisac")

FIELDS = {field.name: field for field in dataclasses.fields(Settings)}
CALLBACKS = ("eval_metrics_callback", "baseline_log_fn")


def changes_learning(key: str) -> bool:
    """Whether the setting `target.argument` has any say in what a run learns."""
    target, _, name = key.rpartition(".")
    if not is_train_eval(target) or name not in FIELDS:
        return True
    same_numbers = name in ("replay_device", "updates_per_call")
    return not same_numbers and FIELDS[name].metadata["group"] not in (LENGTH, EVALUATION, OUTPUT)


def is_train_eval(target: str) -> bool:
    """Whether `target` names `train_eval`. Gin accepts any tail of the full name."""
    return target in ("train_eval", TARGET, f"pisac.{TARGET}")
