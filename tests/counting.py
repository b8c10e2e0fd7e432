"""A simulator whose images show their place, and the check of a row of its batches."""

import numpy as np

GAMMA = 0.5


class Counting:
    """Red is the episode and green the step. The reward is the step's number from 1; odd episodes end in a terminal."""

    minimum, maximum, discrete = np.array([-1.0]), np.array([1.0]), False

    def __init__(self, lengths):
        self.lengths, self.episode, self.actions, self.history = lengths, -1, {}, []

    def length(self, episode):
        return self.lengths[episode % len(self.lengths)]

    def reset(self, seed):
        self.episode, self.time = self.episode + 1, 0

    def step(self, action):
        self.actions[self.episode, self.time] = action[0]
        self.history.append((self.episode, self.time))
        self.time += 1
        last = self.time == self.length(self.episode)
        return self.time, 0.0 if last and self.episode % 2 else 1.0, last

    def state(self):
        return {"place": np.array([self.episode, self.time])}

    def render(self, height, width, distractors):
        return np.full((height, width, 3), (self.episode, self.time, 7), np.uint8)


def check_row(simulator, batch, index, stack, n_step, horizon):
    episode, time, _ = map(int, batch.views["x0"][index, 0, 0, -3:])
    left = simulator.length(episode) - time
    assert left >= 1
    for view, offset in {"x0": 0, "x1": n_step, "y0": stack, "y1": stack + 1}.items():
        newest = time + min(offset, left)
        expected = [value for age in reversed(range(stack)) for value in (episode, max(0, newest - age), 7)]
        assert (batch.views[view][index] == expected).all(), view
        assert batch.states[view][index].tolist() == [episode, newest]
    ahead = range(horizon)
    assert batch.valid[index].tolist() == [i < left for i in ahead]
    assert batch.future_rewards[index].tolist() == [time + i + 1 if i < left else 0 for i in ahead]
    assert batch.future_actions[index, :, 0].tolist() == [simulator.actions.get((episode, time + i), 0) for i in ahead]
    assert batch.actions[index, :, 0].tolist() == [
        simulator.actions[episode, time + i] if i < left else 0 for i in range(stack)
    ]
    assert batch.rewards[index].tolist() == [time + i + 1 if i < left else 0 for i in range(stack + 1)]
    taken = min(n_step, left)
    assert batch.n_step_reward[index] == sum(GAMMA**i * (time + i + 1) for i in range(taken))
    assert batch.discount[index] == (0 if taken == left and episode % 2 else GAMMA ** (taken - 1))
    assert batch.whole[index] == (left > stack)
    return simulator.history.index((episode, time))
