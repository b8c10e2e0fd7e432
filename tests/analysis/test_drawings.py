"""Pictures of tasks with discrete actions and constant rewards."""

import numpy as np

from pisac.analysis import plots
from pisac.data import dataset
from pisac.data.replay import Replay
from pisac.data.rows import RowFormat
from pisac.summaries import pictures


def test_a_constant_reward_has_one_colour_in_both_maps():
    features = np.random.default_rng(0).normal(size=(20, 4))
    figure = plots.feature_maps({"trained": features, "untrained": features}, np.ones(20))
    trained, untrained = (axes.collections[0].to_rgba(1.0) for axes in figure.axes[:2])
    assert trained == untrained


def test_the_time_line_shows_a_discrete_action_as_its_number():
    replay, image, state = Replay(30, (4, 4, 3), 6), np.zeros((4, 4, 3), np.uint8), np.zeros(0)
    replay.start_episode(image, state)
    for _ in range(30):
        replay.add(np.eye(6)[5], -1.0, 1.0, image, state, last=False)
    sampler = dataset.Sampler(replay, RowFormat({"x0": 0}, 1, 1, 0.9), 4, 20, 0, lambda update: 30)
    for discrete, text in ((True, "no. 5\nr = −1.00"), (False, "+0.0 +0.0\n+0.0 +0.0\n…\nr = −1.00")):
        timeline = pictures.of_update(sampler, 0, sampler.batch(0), {}, discrete, True)["overview/timeline"]
        assert [row[1] for row in timeline.tiles] == [text] * 4
