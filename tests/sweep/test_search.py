"""Searches of settings: on scores from a formula, and among the slow tests on real runs."""

import contextlib
import json
import os
import shutil
import signal
import subprocess

import distributed
import numpy as np
import pytest
from helpers import FAKE_TASK, QUICK_CONFIG, command, contents, make_run, pisac_command, record, wait_until
from hypothesis import given
from hypothesis import strategies as st

import pisac
from pisac.config import sources
from pisac.errors import InputError
from pisac.storage.run_dir import RunDir
from pisac.sweep import director, space

SEARCH = ("--search=ceb_beta=log(1e-4, 1)", "--search=shift_pad=int(1, 4)", "--search=e_ctor=[@FRNConv, @ReluConv]")
EVALUATIONS = 4


def quality(beta):
    """Highest at 0.01."""
    return 100 - 20 * abs(np.log10(beta) + 2)


class Formula:
    """Stands in for a runner. At each poll its one run gains an evaluation, of `quality` plus its seed."""

    def __init__(self, interrupt_after=None):
        self.queue, self.interrupt_after, self.polls = [], interrupt_after, 0

    def check(self, points):
        return {"finished": [], "memory": 1, "warnings": []}

    def start(self, points, bytes_per_run):
        pass

    def add(self, points):
        self.queue += points

    def has_room(self):
        return not self.queue

    def stop(self, point):
        self.queue.remove(point)

    def poll(self):
        self.polls += 1
        if self.polls == self.interrupt_after:
            os.kill(os.getpid(), signal.SIGTERM)
        point = self.queue[0]
        folder, config = RunDir(point.folder), point.config()
        if config.get("shift_pad") == 4 and config.get("ceb_beta") > 0.1:
            return {self.queue.pop(0).folder: 1}
        done = len(set(pisac.load_results(folder.root).eval["frames"])) if folder.root.exists() else 0
        if done < EVALUATIONS:
            shutil.rmtree(folder.root, ignore_errors=True)
            returns = {1000 * (n + 1): quality(config.get("ceb_beta")) + point.seed for n in range(done + 1)}
            make_run(folder.root, point.seed, returns, variant=point.variant, ceb_beta=config.get("ceb_beta"))
            return {}
        return {self.queue.pop(0).folder: 0}

    def running(self):
        return {point.folder for point in self.queue[:1]}

    def close(self):
        pass


@pytest.fixture
def search(monkeypatch):
    monkeypatch.setattr(director, "POLL_SECONDS", 0)

    def run(root, *arguments, **options):
        monkeypatch.setattr(director, "make_runner", lambda jobs, dask: Formula(**options))
        return pisac_command("sweep", "--task=cartpole-swingup", "--seeds=2", "--root_dir", root, *arguments)

    return run


def summary(root):
    return json.loads((root / "search.json").read_text())


def test_a_search_finds_the_best_setting_stops_poor_trials_and_reports_what_mattered(search, undrawn, tmp_path):
    root = tmp_path / "a search? 100%"
    assert search(root, *SEARCH, "--trials=24") == 0
    trials, best, importance = summary(root).values()
    by_state = {
        state: [quality(float(trial["settings"]["ceb_beta"])) for trial in trials if trial["state"] == state]
        for state in ("finished", "stopped early")
    }
    scores = [trial["score"] for trial in trials if trial["state"] == "finished"]
    assert len(trials) == 24 and scores == pytest.approx(np.add(by_state["finished"], 0.5))
    assert best["score"] == max(scores) > 95 and max(importance, key=importance.get) == "ceb_beta"
    assert 0 < np.mean(by_state["stopped early"]) < np.mean(by_state["finished"]) - 5
    assert len(by_state["stopped early"]) < len(trials) / 2
    stopped = next(trial["number"] for trial in trials if trial["state"] == "stopped early")
    assert len(list(root.glob(f"trial{stopped:03d}_*"))) == 1  # Its second seed never ran.
    config = sources.from_command("cartpole-swingup", [str(root / "best.gin")])
    assert config.get("ceb_beta") == float(best["settings"]["ceb_beta"])
    assert str(config.get("e_ctor")) == best["settings"]["e_ctor"]

    assert pisac_command("report", root, "--out", tmp_path / "report") == 0
    assert f"| ceb_beta | {importance['ceb_beta']:.0%} |" in (tmp_path / "report/tables.md").read_text()


def test_a_stopped_search_ends_as_an_unbroken_one_and_refuses_another_question(search, tmp_path, capsys):
    assert search(tmp_path / "whole", *SEARCH, "--trials=3") == 0
    assert search(tmp_path / "parts", *SEARCH, "--trials=2", interrupt_after=13) == 128 + signal.SIGTERM
    assert search(tmp_path / "parts", *SEARCH, "--trials=3") == 0
    assert summary(tmp_path / "parts") == summary(tmp_path / "whole")

    before = contents(tmp_path / "parts")
    assert search(tmp_path / "parts", *SEARCH[:2], "--trials=4") == 2
    assert "other tasks, seeds, settings or ranges" in capsys.readouterr().err
    assert contents(tmp_path / "parts") == before
    (tmp_path / "parts/best.gin").write_text("# Mine.")
    assert search(tmp_path / "parts", *SEARCH, "--trials=4") == 2
    assert (tmp_path / "parts/best.gin").read_text() == "# Mine."


def test_a_sweep_file_can_hold_the_search_and_failed_runs_fail_only_their_trial(search, tmp_path):
    (tmp_path / "s.toml").write_text('trials = 6\n[search]\nceb_beta = "uniform(0.2, 1)"\nshift_pad = [3, 4]')
    assert search(tmp_path / "runs", tmp_path / "s.toml") == 0
    outcomes = {(trial["settings"]["shift_pad"], trial["state"]) for trial in summary(tmp_path / "runs")["trials"]}
    assert outcomes == {("3", "finished"), ("4", "failed")}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--search=gamma=0.5"], "takes NAME= and then"),
        (["--search=gama=[0.5, 0.9]"], "Did you mean 'gamma'"),
        (["--search=gamma=uniform(0.5, 2)"], "from 0 to 1"),
        (["--search=gamma=uniform(0.9, 0.5)"], "the lower one first"),
        (["--search=ceb_beta=log(0, 1)"], "above 0"),
        (["--search=n_step=uniform(1, 5)"], "write int(LOW, HIGH)"),
        (["--search=n_step=[3, 3]"], "leaves no choice"),
        (["--search=num_frames=int(5000, 9000)"], "no part of the method"),
        (["--search=random_seed=int(0, 9)"], "no part of the method"),
        (["--search=n_step=[1, 2]", "--grid=gamma=[0.5, 0.9]"], "no --grid"),
        (["--search=n_step=[1, 2]", "--trials=6000"], "the limit is 10,000"),
        ([], "both --search and --trials"),
    ],
)
def test_a_search_that_cannot_work_is_refused_before_anything_is_written(arguments, message, search, tmp_path, capsys):
    assert search(tmp_path / "runs", "--trials=2", *arguments) == 2
    assert message in capsys.readouterr().err and not (tmp_path / "runs").exists()


@given(
    st.floats(1e-9, 1e3), st.floats(1.01, 1e3), st.sampled_from(["log", "LOG ", "Uniform"]), st.text(" ", max_size=2)
)
def test_a_range_is_read_however_it_is_spaced(low, factor, kind, gap):
    (dimension,) = space.parse([f"{gap}ceb-beta{gap}={gap}{kind}({gap}{low}{gap},{gap}{low * factor})"])
    assert (dimension.name, dimension.kind) == ("ceb_beta", kind.strip().lower())
    assert list(map(float, dimension.values)) == [low, low * factor]


@given(st.lists(st.sampled_from([*"()[],=-'@ ", "log", "int", "1", "0.5", "1e999", "none", "x"]), max_size=9))
def test_any_other_text_is_a_range_or_a_clear_error(pieces):
    with contextlib.suppress(InputError):
        assert len(space.parse([f"gamma={''.join(pieces)}"])[0].values) >= 2


@pytest.mark.slow
def test_real_trials_survive_a_kill_and_go_on_with_dask(tmp_path):
    root = tmp_path / "search"
    arguments = ("sweep", f"--task={FAKE_TASK}", f"--config={QUICK_CONFIG}", "--frames=600", "--root_dir", root)
    arguments += ("--search=SacAgent.pessimism=uniform(0, 1)",)
    first = subprocess.Popen(command(*arguments, "--trials=2", "--jobs=1"), start_new_session=True)
    wait_until(lambda: list(root.glob("trial000*/videos/*.gif")))
    first.kill()
    first.wait()
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "n_workers": 1, "threads_per_worker": 1}
    with distributed.LocalCluster(**options, protocol="tcp", processes=False) as cluster:
        assert pisac_command(*arguments, "--trials=2", "--dask", cluster.scheduler_address) == 0
    for trial, folder in zip(summary(root)["trials"], sorted(root.glob("trial*")), strict=True):
        assert record(folder)["status"] == "finished"
        assert trial["score"] == pytest.approx(pisac.load_results(folder).eval["return"].mean())
        assert f"pessimism = {trial['settings']['SacAgent.pessimism']}" in (folder / "config.gin").read_text()
