"""Each shipped agent learns a tiny task from pixels, in a whole run. Its reward comes a step after the action."""

import gymnasium
import numpy as np
import pytest

import pisac
from pisac.config import sources
from pisac.training import start

TINY = """
frame_shape=(8, 8, 3)
frame_stack=1
action_repeat=1
image_aug_type=None
e_ctor=@ReluConv
b_ctor=@ReluConv
ReluConv.filters=(8,)
ReluConv.strides=(2,)
conv_feature_dim=8
ceb_feature_dim=8
MVNormalDiagParamHead.fc_layers=(16,)
CEB.smooth_mode=None
actor_fc_layers=(32,)
critic_joint_fc_layers=(32, 32)
batch_size=32
gamma=0.5
target_update_tau=0.05
feature_lr=1e-3
actor_learning_rate=3e-3
critic_learning_rate=3e-3
initial_collect_steps=200
num_frames=700
frames_per_eval=0
image_summary_interval=0
"""
EPISODE_STEPS = 10
BLIND, BEST = 2.5, 5.0  # The mean returns of a policy that ignores the cue, and of the best one.


class Cue(gymnasium.Env):
    """Shows red or blue, then a green that is as bright as the action fitted that cue, and then pays that brightness.

    An agent finds the right action only through the value of the image that follows it.
    """

    observation_space = gymnasium.spaces.Box(0, 255, (8, 8, 3), np.uint8)

    def __init__(self, discrete=False):
        self.action_space = gymnasium.spaces.Discrete(2) if discrete else gymnasium.spaces.Box(-1, 1, (1,))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return self.next_cue(), {}

    def next_cue(self):
        self.cue, self.fit = self.np_random.choice([-1, 1]), None
        return self.picture(channel=1 + self.cue, brightness=1)

    def step(self, action):
        if self.fit is not None:
            reward = self.fit
            return self.next_cue(), reward, False, False, {}
        side = action[0] if np.ndim(action) else 2 * action - 1
        self.fit = (1 + self.cue * side) / 2
        return self.picture(channel=1, brightness=self.fit), 0.0, False, False, {}

    def picture(self, channel, brightness):
        image = np.zeros((8, 8, 3), np.uint8)
        image[2:6, 2:6, channel] = 55 + 200 * brightness
        return image


gymnasium.register("Cue-v0", Cue, max_episode_steps=EPISODE_STEPS)
gymnasium.register("DiscreteCue-v0", Cue, max_episode_steps=EPISODE_STEPS, kwargs={"discrete": True})


def final_return(folder, task, *assignments):
    start.train(folder, sources.from_command(f"gym:{task}-v0", [], [*TINY.strip().splitlines(), *assignments], seed=0))
    return pisac.load_results(folder).final_return


PPO = ("agent_ctor=@PPO", "PPO.rollout_steps=64", "learn_ceb=False", "num_frames=2000", "PPO.gae_lambda=0")
SHARED = ("shared_encoder_pass=True", "agent_gradient_ratio=1", "SacAgent.extra_updates=1")


@pytest.mark.parametrize(
    ("task", "assignments"),
    [
        pytest.param("Cue", ["SacAgent.initial_log_alpha=-4"], id="sac"),
        pytest.param("Cue", ["SacAgent.initial_log_alpha=-4", *SHARED], id="sac with the shared pass"),
        pytest.param("Cue", ["agent_ctor=@DrQV2", "learn_ceb=False", "actor_learning_rate=1e-3"], id="drqv2"),
        pytest.param("DiscreteCue", ["agent_ctor=@DQN", "learn_ceb=False"], id="dqn"),
        pytest.param("DiscreteCue", PPO, id="discrete ppo"),
        pytest.param("Cue", PPO, id="continuous ppo"),
    ],
)
def test_the_return_rises_to_near_the_best(task, assignments, tmp_path):
    assert final_return(tmp_path, task, *assignments) > BEST - 0.2 * (BEST - BLIND)


def test_drq_bc_outdoes_the_random_episodes_that_it_learns_from(tmp_path):
    environment, generator = Cue(), np.random.default_rng(0)
    for number in range(40):
        first, _ = environment.reset(seed=number)
        actions = generator.uniform(-1, 1, (EPISODE_STEPS, 1))
        images, rewards, *_ = zip(*map(environment.step, actions))
        fields = {"images": [first, *images], "actions": actions, "rewards": rewards, "discounts": [1] * EPISODE_STEPS}
        np.savez(tmp_path / f"{number}.npz", **fields)
    offline = ("agent_ctor=@DrQBC", "learn_ceb=False", f"episodes={tmp_path}", "num_updates=600")
    settings = (*offline, "DrQV2.initial_noise=0.1", "DrQBC.q_weight=10", "actor_learning_rate=1e-3")
    assert final_return(tmp_path / "run", "Cue", *settings) > BEST - 0.2 * (BEST - BLIND)
