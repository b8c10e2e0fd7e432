"""The actor and the critics that agents share."""

from collections.abc import Callable, Collection, Sequence

import gin
import tensorflow as tf
from tf_agents.distributions import utils as distribution_utils

from pisac.agent import variables
from pisac.agents.interface import AgentContext, Update
from pisac.agents.projection import TanhNormalProjectionNetwork
from pisac.data.rows import Copy
from pisac.encoders import layers
from pisac.errors import InputError


@gin.configurable(module="pisac.networks", denylist=["context"])
class Actor(tf.Module):
    """features [B, F] -> the mean and standard deviation of a Gaussian, each [B, A], before any tanh.

    Args:
        layer_norm: Normalises each hidden layer before its ReLU.
    """

    def __init__(self, context: AgentContext, layer_norm: bool = False) -> None:
        super().__init__()
        s = context.settings
        self.hidden = layers.relu_layers(s.actor_fc_layers, s.actor_kernel_init, layer_norm)
        self.projection = s.normal_proj_net(context.action_spec)

    def __call__(self, features: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        hidden = layers.apply(self.hidden, features)
        if type(self.projection) is TanhNormalProjectionNetwork:
            return self.projection.gaussian(hidden)
        distribution, _ = self.projection(hidden, outer_rank=1)
        if not isinstance(distribution, distribution_utils.SquashToSpecNormal):
            raise InputError(
                "normal_proj_net must give a Gaussian that tanh squashes to the action bounds, as "
                "tf_agents.distributions.utils.scale_distribution_to_spec does."
            )
        return distribution.input_distribution.mean(), distribution.input_distribution.stddev()


@gin.configurable(module="pisac.networks", denylist=["context"])
class Critic(tf.Module):
    """features [B, F] and actions [B, A] -> Q [B].

    Args:
        layer_norm: Normalises each hidden layer before its ReLU.
    """

    def __init__(self, context: AgentContext, layer_norm: bool = False) -> None:
        super().__init__()
        s = context.settings
        self.on_feature, self.on_action, joint = (
            layers.relu_layers(sizes, s.critic_kernel_init, layer_norm)
            for sizes in (s.critic_obs_fc_layers, s.critic_action_fc_layers, s.critic_joint_fc_layers)
        )
        self.joint = [*joint, layers.dense(1, s.critic_last_kernel_init)]

    def __call__(self, features: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
        both = [layers.apply(self.on_feature, features), layers.apply(self.on_action, actions)]
        return tf.squeeze(layers.apply(self.joint, tf.concat(both, axis=-1)), axis=-1)


def make_actor(context: AgentContext) -> tf.Module:
    """The run's `actor_ctor`, with its weights made."""
    with context.seeded("actor"):
        actor = context.settings.actor_ctor(context)
        output = actor(tf.zeros([1, context.feature_dim]))
    if not isinstance(output, Sequence) or [part.shape for part in output] != [(1, context.action_dim)] * 2:
        raise InputError(f"actor_ctor's network must return (mean, std), each [B, {context.action_dim}].")
    return actor


def make_critic(context: AgentContext) -> tf.Module:
    """The run's `critic_ctor`, with its weights made."""
    critic = context.settings.critic_ctor(context)
    if (shape := critic(tf.zeros([1, context.feature_dim]), tf.zeros([1, context.action_dim])).shape) != (1,):
        raise InputError(f"critic_ctor's network must return Q of shape [B], but for one row it gave {shape}.")
    return critic


def mlp(
    inputs: int, hidden: Sequence[int] | None, outputs: int, last: str = "glorot_uniform", layer_norm: bool = False
) -> tf.Module:
    """[B, inputs] -> [B, outputs], through `hidden` layers with ReLU. `last` initialises the last layer."""
    return layers.built([*layers.relu_layers(hidden, layer_norm=layer_norm), layers.dense(outputs, last)], inputs)


def with_target(make: Callable[[], tf.Module]) -> tuple[tf.Module, tf.Module]:
    """A network, and an untrainable copy of it for soft updates. `make` must leave no weight to be made later."""
    network = make()
    with variables.untrainable():
        target = make()
    holder = tf.Module()  # A plain list shows its variables only as an attribute.
    holder.network, holder.target = network, target
    variables.assign(variables.named(holder.target), variables.named(holder.network))
    return network, target


def strong_view(augmentations: Sequence[Callable]) -> dict[str, Copy]:
    """SVEA's second input to the critics (Hansen et al., 2021), if there are any `augmentations`."""
    return {"x0_strong": Copy("x0", tuple(augmentations))} if augmentations else {}


def view_weights(views: Collection[str]) -> dict[str, float]:
    """The weight in the critics' loss of each view of x0. DrQ adds a second shift, and SVEA takes half for its own."""
    weights = {view: 1.0 for view in ("x0", "x0_again") if view in ("x0", *views)}
    if "x0_strong" not in views:
        return weights
    return dict.fromkeys(weights, 0.5) | {"x0_strong": len(weights) / 2}


def log_values(update: Update, group: str, values: tf.Tensor, target: tf.Tensor) -> None:
    """Logs the critics' `values` [critics, B], and their errors."""
    if len(values.shape) > 2:  # A critic of quantiles is judged by their mean.
        values, target = tf.reduce_mean(values, axis=2), tf.reduce_mean(target, axis=1)
    errors = update.log.histograms[f"{group}/td_errors"] = target - values
    update.log.metrics |= {f"{group}/q": tf.reduce_mean(values), f"{group}/td_error": tf.reduce_mean(tf.abs(errors))}
