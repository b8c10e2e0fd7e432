"""Conditions, metrics, labels and other people's files in a report."""

import gzip
import json

import numpy as np
import pytest
from helpers import make_run, rows
from hypothesis import given
from hypothesis import strategies as st

from pisac.config import tasks
from pisac.errors import InputError
from pisac.report import baselines, markup, page, runs, scores
from pisac.report.curve import Curve
from pisac.storage.measurements import Measurement


def test_conditions_metrics_and_the_best_are_what_the_files_say(tmp_path):
    for variant, seed, clean, distracted in (("a", 0, 100, 50), ("a", 1, 300, 50), ("b", 0, 80, 80), ("b", 1, 60, 60)):
        folder = tmp_path / f"runs/{variant}{seed}"
        make_run(folder, seed, {1000: clean}, variant=variant, n_step=ord(variant))
        (folder / "train.csv").write_text(f"frames,SAC/q\n500,\n1000,{seed + 1}\n")
        measured = Measurement("returns", str(folder), "colors", 1000, {}, {"return": [distracted - 1, distracted + 1]})
        measured.keep(tmp_path / "elsewhere" if variant == "b" else None)
    page.write(
        [tmp_path / "runs", tmp_path / "elsewhere"],
        tmp_path / "out",
        metrics=["sac/q"],
        budgets=[1000],
        renames=["b=x=1"],
    )
    text = (tmp_path / "out/tables.md").read_text()
    assert "| a | 50.0 (2) |\n| x=1 | **70.0 [-57.1, 197.1] (2)** |" in text
    # Its logarithm has a standard error of 0.5, and Student's t at one degree of freedom is 12.706.
    assert "| a | 0.25 [0.00, 143.57] (2) |\n| x=1 | **1.00 (2)** |" in text
    assert "Return at 1k frames" in text and "| **200.0 [-1070.6, 1470.6] (2)** | 70.0" in text
    *labels, mean, low, high, seeds = rows(tmp_path / "out/metrics.csv")[0].values()
    assert (labels, seeds) == (["SAC/q", "a", "cartpole-swingup", "1000"], "2")
    assert list(map(float, (mean, low, high))) == pytest.approx([1.5, 1.5 - 6.353, 1.5 + 6.353], abs=1e-3)
    for options, message in (
        ({"metrics": ["SAC/qq"]}, "Did you mean 'SAC/q'"),
        ({"metrics": ["Probes"]}, "Run `pisac inspect`"),
        ({"renames": ["c=d"]}, "must be a method"),
        ({"renames": ["a=b"]}, "two methods one name"),
    ):
        with pytest.raises(InputError, match=message):
            page.write([tmp_path / "runs"], tmp_path / "out", **options)


def test_the_curve_against_hours_has_every_seed_at_every_point():
    def seed(hours, level):
        return Curve("t", 0, np.array([1, 2, 3]), np.full(3, level), 3, np.array(hours))

    band = scores.band([seed([1, 2, 3], 0.0), seed([1, 3, 5], 30.0), seed([2, 4, 6], 60.0)], by_hours=True)
    assert (band.x.tolist(), band.estimate.value.tolist()) == ([2, 3], pytest.approx([30, 30]))
    apart = scores.band([seed([1, 2, 3], 0.0), seed([5, 6, 7], 30.0)], by_hours=True)
    assert (apart.x.tolist(), apart.estimate.value.tolist(), apart.seeds.tolist()) == ([5], [15], [2])


def test_published_files_are_read_as_they_are(tmp_path):
    (tmp_path / "drq.csv").write_text(
        "step,episode,episode_reward,env,seed,agent\n8000,1,10,ball_in_cup_catch,1,DrQ\n8000,2,30,ball_in_cup_catch,1,DrQ\n"
    )
    (tmp_path / "v2.csv").write_text(",agent,task,seed,frame,episode_reward,hour\n0,DrQ-v2,cup_catch,1,20000,7.5,0.1\n")
    listed = [
        {"task": "dmc_cup_catch", "method": "dreamerv3", "seed": 0, "xs": [1000, 9000, 11000], "ys": [1, 3, 8]},
        {"task": "dmc_walker_wlak", "method": "dreamerv3", "seed": 0, "xs": [1000], "ys": [1]},
    ]
    (tmp_path / "v3.json.gz").write_bytes(gzip.compress(json.dumps(listed).encode()))
    make_run(tmp_path / "run", 0, {1: 1}, task="ball_in_cup-catch")
    notes = []
    curves = baselines.read([tmp_path], runs.read_runs([tmp_path / "run"])[0], notes)
    assert [(c.method, c.frames.tolist(), c.returns.tolist()) for c in curves if c.task == "ball_in_cup-catch"] == [
        ("DrQ", [8000], [20]),
        ("DrQ-v2", [20_000], [7.5]),
        ("dreamerv3", [9000, 11_000], [2, 8]),
    ]
    assert notes == ["The baselines' task 'dmc_walker_wlak' matches no task. Did you mean 'walker-walk'?"]


JUNK = st.recursive(
    st.none() | st.floats() | st.text(max_size=2), lambda inner: st.lists(inner, max_size=2), max_leaves=3
)


@given(
    st.lists(
        st.dictionaries(st.sampled_from(["task", "method", "seed", "xs", "ys"]), JUNK, min_size=4) | JUNK, max_size=2
    )
)
def test_any_json_is_read_or_refused_as_bad_input(tmp_path_factory, content):
    path = tmp_path_factory.getbasetemp() / "any.json"
    path.write_text(json.dumps(content))
    try:
        assert all(np.isfinite(curve.returns).all() for curve in baselines.read([path], [], []))
    except InputError as refusal:
        assert "any.json" in str(refusal)


@given(st.sampled_from(tasks.SUITE_TASKS), st.sampled_from(["", "dmc_"]), st.sampled_from("-_"), st.booleans())
def test_every_task_is_known_by_its_other_spellings(task, prefix, separator, upper):
    typed = prefix + task.replace("ball_in_cup", "cup").replace("-", separator)
    assert tasks.join_task(*tasks.split_task(typed.upper() if upper else typed)) == task


def test_latex_gets_only_characters_that_it_can_set():
    assert markup.latex("β é 水 R² 5%") == r"$\beta$ é {[}U+6C34{]} R$^2$ 5\%"
