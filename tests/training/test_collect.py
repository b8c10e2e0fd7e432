"""The random actions with which a run begins."""

import itertools

import pytest
from counting import NO_POLICY, SHAPE, Counting
from helpers import FAKE_TASK, QUICK_CONFIG

from pisac.config import sources
from pisac.core.types import Field
from pisac.data.replay import Replay
from pisac.envs.pixels import PixelEnvironment
from pisac.storage.run_dir import RunDir
from pisac.training import start
from pisac.training.collect import Collector
from pisac.training.driver import Driver


def times_held(actions):
    return [len(list(run)) for _, run in itertools.groupby(actions)]


@pytest.mark.parametrize("ahead", [False, True])
def test_each_environment_holds_random_actions_of_its_own(ahead):
    simulators = [Counting([5]), Counting([20])]
    driver = Driver([PixelEnvironment(each, SHAPE, 1, 1, 1000) for each in simulators], NO_POLICY)
    replay = Replay(24, {"action": Field((1,)), "image": Field(SHAPE, "uint8", observed=True)}, num_envs=2)
    collector = Collector(driver, replay, seed=0, random_steps=100, ahead=ahead, steps_per_random_action=3)
    for _ in range(24):
        collector.step()
    first, second = (list(simulator.actions.values()) for simulator in simulators)
    assert times_held(first) == times_held(second) == [3, 3, 3, 3]
    assert not set(first) & set(second)


def test_a_random_action_is_held_for_whole_agent_steps_and_the_policys_is_not_held():
    typed = ["action_repeat=4", "frames_per_random_action=9", "initial_collect_steps=6", "use_tf_functions=False"]
    with start.prepare(RunDir("unused"), sources.from_command(FAKE_TASK, [str(QUICK_CONFIG)], typed, 0)) as made:
        for _ in range(9):
            made.source.collector.step()
        assert times_held(made.sampler.replay.rings["action"][:9, 0]) == [3, 3, 1, 1, 1]
