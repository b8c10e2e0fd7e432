"""A simulator whose images show their place, a replay that it fills, and the check of a row of its batches."""

import types

import numpy as np
import tensorflow as tf

from pisac.core.types import Field
from pisac.data import dataset
from pisac.data.augmentations import ImageContext, RandomShift
from pisac.data.replay import Replay
from pisac.data.rows import RowFormat, Span
from pisac.envs.pixels import PixelEnvironment
from pisac.envs.simulator import Simulator
from pisac.training.collect import Collector
from pisac.training.driver import Driver
from pisac.training.plan import Plan

GAMMA, SHAPE = 0.5, (3, 4, 3)
NO_POLICY = types.SimpleNamespace(remembers=False, get_initial_state=lambda count: ())


class Counting(Simulator):
    """Red is the episode and green the step. The reward is the step's number from 1; odd episodes end in a terminal.

    The cost is ten times the reward, and the goal that comes with an observation is the steps that are left.
    """

    minimum, maximum = np.array([-1.0]), np.array([1.0])
    fields = {"cost": Field(), "goal": Field(observed=True)}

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
        discount = 0.0 if last and self.episode % 2 else 1.0
        return {"reward": self.time, "discount": discount, "last": last, "cost": 10 * self.time}

    def observe(self):
        return {"goal": self.length(self.episode) - self.time}

    def state(self):
        return {"place": np.array([self.episode, self.time])}

    def render(self, height, width, distractors):
        return np.full((height, width, 3), (self.episode, self.time, 7), np.uint8)


def make(lengths, stack=2, n_step=2, capacity=20, rounds=(1, 1), kind=Counting, ahead=False, **of_row):
    """An environment for each list of episode lengths. Returns them, a function that collects, and the sampler."""
    simulators, num_envs = [kind(each) for each in lengths], len(lengths)
    window = {"state": Field((2,), observed=True), "action": Field((1,)), "reward": Field(), "discount": Field()}
    window |= Counting.fields
    views = {"x0": 0, "x1": n_step, "y0": stack, "y1": stack + 1, "span": Span(1, 3)}
    of_row = {"horizon": 2, "augmentations": [RandomShift(ImageContext(*SHAPE, stack, 1))]} | of_row
    row = RowFormat(6, views, window, stack, n_step, GAMMA, SHAPE, **of_row)
    plan = Plan(10**6, num_envs * (row.reach + 1), 0, *rounds)
    size = dataset.steps_kept(capacity, row, rounds[0], num_envs)
    replay = Replay(size, window | {"image": Field(SHAPE, "uint8", observed=True)}, num_envs)
    environments = [PixelEnvironment(each, SHAPE, stack, 1, 1000, inputs="both") for each in simulators]
    collector = Collector(Driver(environments, NO_POLICY), replay, 0, 10**6, ahead)

    def collect_for(update):
        while replay.steps < plan.collected_before(update):
            collector.step()

    return simulators, collect_for, dataset.Sampler(replay, row, capacity, 0, plan.collected_before)


def read(batch):
    """All that a part can read of a batch, as arrays."""
    batch = batch.for_part(types.SimpleNamespace(views={}, horizon=batch.row.horizon))
    names = "views steps valid whole first actions rewards future_actions future_rewards n_step_reward discount"
    states = {view: np.asarray(batch.at(view, "state")) for view in batch.views}
    arrays = {name: tf.nest.map_structure(np.asarray, getattr(batch, name)) for name in names.split()}
    return types.SimpleNamespace(row=batch.row, states=states, **arrays)


def check_row(simulator, batch, index):
    """Checks a row of what `read` gave, and returns the number of its first step among the simulator's."""
    stack, n_step, ahead = batch.row.frame_stack, batch.row.n_step, range(batch.row.horizon)
    episode, time, _ = map(int, batch.views["x0"][index, 0, 0, -3:])
    left = simulator.length(episode) - time
    assert left >= 1 and batch.first[index] == (time == 0)

    def check_view(images, state, offset):
        newest = time + min(offset, left)
        assert (images == [x for age in reversed(range(stack)) for x in (episode, max(0, newest - age), 7)]).all()
        assert state.tolist() == [episode, newest]

    for view, offset in {"x0": 0, "x1": n_step, "y0": stack, "y1": stack + 1}.items():
        check_view(batch.views[view][index], batch.states[view][index], offset)
    for offset in (1, 2, 3):
        check_view(batch.views["span"][index, offset - 1], batch.states["span"][index, offset - 1], offset)
    assert batch.valid[index].tolist() == [i < left for i in ahead]
    assert batch.future_rewards[index].tolist() == [time + i + 1 if i < left else 0 for i in ahead]
    assert batch.steps["cost"][index].tolist() == [10 * (time + i + 1) if i < left else 0 for i in ahead]
    assert batch.steps["goal"][index].tolist() == [max(0, left - i) for i in range(len(ahead) + 1)]
    assert batch.future_actions[index, :, 0].tolist() == [simulator.actions.get((episode, time + i), 0) for i in ahead]
    assert batch.actions[index, :, 0].tolist() == [simulator.actions.get((episode, time + i), 0) for i in range(stack)]
    assert batch.rewards[index].tolist() == [time + i + 1 if i < left else 0 for i in range(stack + 1)]
    taken = min(n_step, left)
    assert batch.n_step_reward[index] == sum(GAMMA**i * (time + i + 1) for i in range(taken))
    assert batch.discount[index] == (0 if taken == left and episode % 2 else GAMMA ** (taken - 1))
    assert batch.whole[index] == (left > stack)
    return simulator.history.index((episode, time))
