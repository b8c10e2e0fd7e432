"""Pictures of tasks with discrete actions and constant rewards."""

import numpy as np

from pisac.analysis import plots
from pisac.core.types import Field
from pisac.data.dataset import Sampler
from pisac.data.replay import Replay
from pisac.data.rows import RowFormat, Span
from pisac.summaries import pictures


def test_a_constant_reward_has_one_colour_in_both_maps():
    features = np.random.default_rng(0).normal(size=(20, 4))
    figure = plots.feature_maps({"trained": features, "untrained": features}, np.ones(20))
    trained, untrained = (axes.collections[0].to_rgba(1.0) for axes in figure.axes[:2])
    assert trained == untrained


def test_the_time_line_shows_a_discrete_action_as_its_number_and_a_span_shows_each_steps_newest_image():
    fields = {"action": Field((6,)), "reward": Field(), "discount": Field()}
    replay = Replay(20, fields | {"image": Field((4, 4, 3), "uint8", observed=True)})
    images = np.arange(9, dtype=np.uint8)[:, None, None, None] * np.ones((4, 4, 3), np.uint8)
    replay.add_episode({"image": images, "action": np.eye(6)[[5] * 8], "reward": -np.ones(8), "discount": np.ones(8)})
    row = RowFormat(2, {"x0": 0, "x1": 1, "ahead": Span(0, 3)}, fields, 2, 1, 0.9, (4, 4, 3))
    sampler = Sampler(replay, row, 8, 0, lambda update: 8)
    for discrete, text in ((True, "no. 5\nr = −1.00"), (False, "+0.0 +0.0\n+0.0 +0.0\n…\nr = −1.00")):
        drawn = pictures.of_update(sampler, 0, sampler.batch(0), {}, discrete, True)
        assert drawn["overview/timeline"].tiles[0][2] == text
    start = sampler.steps(0)[0]
    assert [tile.mean() for tile in drawn["ceb/ahead"].tiles[0]] == [start, start + 1, start + 2]
