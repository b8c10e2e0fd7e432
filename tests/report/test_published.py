"""The committed runs are those of the shipped sweeps, and the docs quote what the report makes of them."""

import re

import numpy as np
import pytest
from helpers import REPOSITORY, record

from pisac import cli
from pisac.report import page, runs
from pisac.sweep import points

RESULTS, ROBUSTNESS = REPOSITORY / "results/cpu", REPOSITORY / "results/robustness"
RESULTS_PAGE = (REPOSITORY / "docs/results.md").read_text()
README = (REPOSITORY / "README.md").read_text()


def planned_names(sweep):
    return [point.name for point in points.from_arguments(cli.make_parser().parse_args(["sweep", sweep]))]


def cells(text, first):
    """Of the table's row that starts with `first`."""
    return [cell.strip() for cell in re.search(rf"^\| {re.escape(first)} \|.*", text, re.MULTILINE)[0].split("|")[1:]]


@pytest.mark.parametrize(
    ("results", "evaluations"), [(RESULTS, range(10_000, 100_001, 10_000)), (ROBUSTNESS, [20_000, 40_000])]
)
def test_every_run_of_the_sweep_is_there_whole_and_from_the_stated_commit(results, evaluations):
    planned = planned_names(results.name)
    assert sorted(folder.name for folder in results.iterdir()) == sorted(planned)
    (commit,) = {record(folder)["git_commit"] for folder in results.iterdir()}
    assert f"`{commit[:7]}`" in RESULTS_PAGE
    curves, notes = runs.read_runs([results])
    assert not notes and len(curves) == len(planned)
    for curve in curves:
        np.testing.assert_array_equal(curve.frames, evaluations)


def test_the_docs_quote_the_reports_estimates(tmp_path):
    reported = ""
    for folder in (RESULTS, ROBUSTNESS):
        page.write([folder], tmp_path / folder.name)
        reported += (tmp_path / folder.name / "tables.md").read_text()
    for text in (RESULTS_PAGE, README):
        quoted = re.findall(r"[\d.]+ \[[\d.]+, [\d.]+\]", text.replace("*", ""))
        assert quoted and [estimate for estimate in quoted if estimate not in reported] == []


def test_the_robustness_table_holds_every_seeds_clean_return():
    curves = sorted(runs.read_runs([ROBUSTNESS])[0], key=lambda curve: curve.seed)
    for task, beta in {(curve.task, curve.grid["ceb_beta"]) for curve in curves}:
        finals = [curve.returns[-1] for curve in curves if (curve.task, curve.grid["ceb_beta"]) == (task, beta)]
        assert cells(RESULTS_PAGE, f"{task} | {float(beta):g}")[2] == ", ".join(f"{final:.0f}" for final in finals)


@pytest.mark.parametrize("preset", ["dqn", "ppo", "offline"])
def test_the_other_agents_tables_hold_every_seed(preset):
    folder = REPOSITORY / "results/agents" / preset
    assert sorted(run.name for run in folder.iterdir()) == sorted(planned_names(preset))
    curves = sorted(runs.read_runs([folder])[0], key=lambda curve: curve.seed)
    expected = []
    for arm in ("True", "False"):
        finals = [curve.returns[-1] for curve in curves if curve.grid["learn_ceb"] == arm]
        expected += [f"{np.mean(finals):.0f}", ", ".join(f"{final:.0f}" for final in finals)]
    assert cells(RESULTS_PAGE, f"`{preset}`")[3:7] == expected
    assert cells(README, f"`{preset}`")[3:5] == expected[::2]


def test_the_tuned_runs_are_the_first_of_their_sweep_and_the_table_holds_them():
    curves, _ = runs.read_runs([REPOSITORY / "results/tuned"])
    assert {curve.folder.name for curve in curves} == set(planned_names("tuned")[: len(curves)])
    assert f"**{len(curves)} of this sweep's 18 runs" in RESULTS_PAGE
    table = RESULTS_PAGE.partition("| Return at 100,000 frames |")[2]
    assert {(curve.method, curve.frames[-1]) for curve in curves} == {("pisac", 100_000)}
    first_seed = []
    for task in sorted({curve.task for curve in curves}):
        seeds = sorted((curve for curve in curves if curve.task == task), key=lambda curve: curve.seed)
        assert cells(table, task)[1] == ", ".join(f"{curve.returns[-1]:.0f}" for curve in seeds)
        assert cells(table, task)[2] == ", ".join(f"{60 * curve.hours[-1]:.0f}" for curve in seeds)
        first_seed.append(seeds[0].returns[-1])
    mean = f"{np.mean(first_seed):.0f}"
    assert cells(README, "`tuned`")[1:8] == [*(f"{score:.0f}" for score in first_seed), f"**{mean}**"]
    assert f"a mean return of {mean} over the six" in RESULTS_PAGE
