"""The committed runs are those of the shipped sweeps, and the docs quote what the report makes of them."""

import collections
import re

import numpy as np
import pytest
from helpers import REPOSITORY, record
from scipy import stats

from pisac import cli
from pisac.config import sources
from pisac.report import page, runs
from pisac.sweep import points

pytestmark = pytest.mark.usefixtures("undrawn")
RESULTS = REPOSITORY / "results"
CPU, TUNED, NO_CEB = (RESULTS / name for name in ("cpu", "tuned", "no_ceb"))
ROBUSTNESS, PRETRAINED = RESULTS / "robustness", RESULTS / "pretrained"
RESULTS_PAGE = (REPOSITORY / "docs/results.md").read_text()
README, BESIDE_THE_RUNS = ((REPOSITORY / name).read_text() for name in ("README.md", "results/README.md"))


def planned_names(*arguments):
    return [point.name for point in points.from_arguments(cli.make_parser().parse_args(["sweep", *arguments]))]


def cells(text, first):
    """Of the table's row that starts with `first`."""
    return [cell.strip() for cell in re.search(rf"^\| {re.escape(first)} \|.*", text, re.MULTILINE)[0].split("|")[1:]]


@pytest.mark.parametrize(
    ("results", "arguments", "frames"),
    [
        (CPU, ["cpu"], 100_000),
        (NO_CEB, ["cpu", "--variant=sac_aug"], 100_000),
        (ROBUSTNESS, ["robustness", "--variant=pisac"], 40_000),
        (PRETRAINED, ["robustness", "--variant=pretrained"], 40_000),
    ],
)
def test_every_run_of_the_sweep_is_there_whole_and_from_the_stated_commit(results, arguments, frames):
    planned = planned_names(*arguments)
    assert sorted(folder.name for folder in results.iterdir()) == sorted(planned)
    (commit,) = {record(folder)["git_commit"] for folder in results.iterdir()}
    assert f"`{commit[:7]}`" in BESIDE_THE_RUNS
    curves, notes = runs.read_runs([results])
    assert not notes and len(curves) == len(planned)
    for curve in curves:
        np.testing.assert_array_equal(curve.frames, range(20_000, frames + 1, 20_000))


def test_the_docs_quote_the_reports_estimates(tmp_path):
    reported = ""
    agents = [[folder] for folder in REPOSITORY.glob("results/agents/*")]
    comparisons = [[CPU, NO_CEB], [ROBUSTNESS, PRETRAINED]]
    comparisons += [sorted(RESULTS.glob(f"agents/{preset}/*cartpole*")) for preset in ("dqn", "ppo")]
    comparisons += [sorted(RESULTS.glob("agents/atari/*boxing*"))]
    for number, folders in enumerate([*comparisons, [TUNED], *agents]):
        page.write(folders, tmp_path / str(number))
        reported += (tmp_path / str(number) / "tables.md").read_text()
    for text in (RESULTS_PAGE, README):
        quoted = re.findall(r"[\d.]+ \[-?[\d.]+, [\d.]+\]", text.replace("*", ""))
        assert quoted and [estimate for estimate in quoted if estimate not in reported] == []


def test_the_robustness_table_holds_every_seeds_clean_return():
    finals = collections.defaultdict(list)
    for curve in sorted(runs.read_runs([ROBUSTNESS, PRETRAINED])[0], key=lambda curve: curve.seed):
        encoder = f"β = {float(curve.grid['ceb_beta']):g}" if curve.grid else curve.variant
        finals[f"{curve.task} | {encoder}"].append(f"{curve.returns[-1]:.0f}")
    assert len(finals) == 6
    for row, seeds in finals.items():
        assert cells(RESULTS_PAGE, row)[2] == ", ".join(seeds)


@pytest.mark.parametrize(
    ("folders", "row", "digits"),
    [
        ("agents/dqn/*cartpole*true*", "`dqn` |", 0),
        ("agents/dqn/*cartpole*false*", "`dqn` without CEB", 0),
        ("agents/dqn/*acrobot*", "`dqn` on Acrobot", 0),
        ("agents/ppo/*cartpole*true*", "`ppo` |", 0),
        ("agents/ppo/*cartpole*false*", "`ppo` without CEB", 0),
        ("agents/ppo/*pendulum*", "`ppo` on Pendulum", 0),
        ("agents/atari/*boxing*true*", "Boxing |", 1),
        ("agents/atari/*boxing*false*", "Boxing without CEB", 1),
        ("agents/atari/*breakout*true*", "Breakout |", 1),
        ("agents/offline/*true*", "`offline`", 0),
        ("agents/offline/*false*", "`offline` without CEB", 0),
        ("memory/*minigrid*recurrent*", "[MiniGrid]", 2),
        ("memory/*minigrid*pisac*", "[MiniGrid]", 2),
        ("memory/cartpole*", "cartpole-swingup, from single images", 0),
        ("memory_small_batch/*recurrent*", "The same with half the batch", 0),
        ("memory_small_batch/*pisac*", "The same with half the batch", 0),
    ],
)
def test_the_other_tables_hold_every_seed_of_one_stated_commit(folders, row, digits):
    curves = sorted(runs.read_runs(list(RESULTS.glob(folders)))[0], key=lambda curve: curve.seed)
    finals = [curve.returns[-1] for curve in curves]
    (commit,) = {record(curve.folder)["git_commit"] for curve in curves}
    assert len(finals) == 3 and f"`{commit[:7]}`" in BESIDE_THE_RUNS
    line = next(line for line in RESULTS_PAGE.replace("−", "-").splitlines() if line.startswith(f"| {row}"))
    assert f"| {np.mean(finals):.{digits}f} | {', '.join(f'{final:.{digits}f}' for final in finals)} |" in line


@pytest.mark.parametrize("sweep", ["qmix", "pong", "hanabi", "safe", "hiro", "slateq"])
def test_the_learners_table_holds_every_stored_seed_of_one_stated_commit(sweep):
    curves = sorted(runs.read_runs([RESULTS / "learners" / sweep])[0], key=lambda curve: curve.seed)
    (commit,) = {record(curve.folder)["git_commit"] for curve in curves}
    assert f"`{commit[:7]}`" in BESIDE_THE_RUNS
    assert {curve.folder.name for curve in curves} <= set(planned_names(sweep))
    rows = re.search(rf"^\| `{sweep}` \|.*\n(\| \|.*\n)*", RESULTS_PAGE, re.MULTILINE)[0].replace("−", "-")
    variants, digits = {curve.variant for curve in curves}, {"qmix": 1, "pong": 1, "hanabi": 1, "hiro": 2}.get(sweep, 0)
    assert len(rows.splitlines()) == len(variants)
    for variant in variants:
        seeds = [curve for curve in curves if curve.variant == variant]
        finals = [curve.returns[-1] for curve in seeds]
        returns = ", ".join(f"{final:.{digits}f}" for final in finals)
        costs = ", ".join(f"{curve.outcomes['cost'][-1]:.1f}" for curve in seeds if "cost" in curve.outcomes)
        assert len(seeds) == 3 and f"| {np.mean(finals):.{digits}f} | {returns} | {costs}" in rows


def test_every_run_of_the_tuned_sweep_is_there_whole_and_from_a_stated_commit():
    curves, _ = runs.read_runs([TUNED])
    assert sorted(curve.folder.name for curve in curves) == sorted(planned_names("tuned"))
    for curve in curves:
        assert (curve.method, list(curve.frames)) == ("pisac", list(range(20_000, 100_001, 20_000)))
        assert f"`{record(curve.folder)['git_commit'][:7]}`" in BESIDE_THE_RUNS


@pytest.mark.parametrize("preset", ["tuned", "cpu"])
def test_a_presets_tables_hold_every_seed(preset):
    curves = sorted(runs.read_runs([RESULTS / preset])[0], key=lambda curve: curve.seed)
    table, means = RESULTS_PAGE.partition(f"| Return at 100,000 frames | `{preset}` |")[2], []
    for task in sorted({curve.task for curve in curves}):
        seeds = [curve for curve in curves if curve.task == task]
        means.append(np.mean([curve.returns[-1] for curve in seeds]))
        assert cells(table, task)[1:4] == [
            f"{means[-1]:.0f}",
            ", ".join(f"{curve.returns[-1]:.0f}" for curve in seeds),
            ", ".join(f"{60 * curve.hours[-1]:.0f}" for curve in seeds),
        ]
    assert cells(README, f"`{preset}`")[1:8] == [*(f"{mean:.0f}" for mean in means), f"**{np.mean(means):.0f}**"]


@pytest.mark.parametrize(("results", "column"), [(CPU, 1), (NO_CEB, 2)])
def test_the_table_of_cpu_without_ceb_holds_every_seed(results, column):
    table = RESULTS_PAGE.partition("| Mean of the five evaluations, by seed |")[2]
    means = collections.defaultdict(list)
    for curve in sorted(runs.read_runs([results])[0], key=lambda curve: curve.seed):
        means[curve.task].append(f"{np.mean(curve.returns):.0f}")
    assert len(means) == 6
    for task, seeds in means.items():
        assert cells(table, task)[column] == ", ".join(seeds)


def test_each_run_without_ceb_differs_from_its_twin_in_that_alone():
    twins = {(curve.task, curve.seed): curve for curve in runs.read_runs([CPU])[0]}
    curves, _ = runs.read_runs([NO_CEB])
    assert curves
    for curve in curves:
        twin = twins[curve.task, curve.seed]
        ours, theirs = (sources.read_stored(each.folder / "config.gin") for each in (curve, twin))
        differing = {key for key in ours.keys() & theirs.keys() if ours[key] != theirs[key]}
        assert differing == {"train_pisac.train_eval.learn_ceb"}


def test_the_ingredients_table_holds_every_seed_and_their_spread():
    curves = sorted(runs.read_runs([RESULTS / "ingredients"])[0], key=lambda curve: (curve.task, curve.seed))
    assert sorted(curve.folder.name for curve in curves) == sorted(planned_names("ingredients"))
    (commit,) = {record(curve.folder)["git_commit"] for curve in curves}
    assert f"`{commit[:7]}`" in BESIDE_THE_RUNS
    scores = collections.defaultdict(list)
    for curve in curves:
        assert list(curve.frames) == list(range(10_000, 60_001, 10_000))
        scores[curve.variant].append(np.mean(curve.returns))
    section = RESULTS_PAGE.partition("## What is each ingredient worth?")[2]
    for variant, four in scores.items():
        by_task = [f"{first:.0f}, {second:.0f}" for first, second in (four[:2], four[2:])]
        assert cells(section, f"`{variant}`")[2:5] == [*by_task, f"{np.mean(four):.0f}"]
    pairs = np.reshape(list(scores.values()), (-1, 2))
    deviation = np.sqrt(pairs.var(axis=1, ddof=1).mean())
    half_width = stats.t.ppf(0.975, len(pairs)) * deviation * np.sqrt(1 / 4 + 1 / 4)
    largest = max(abs(np.mean(four) - np.mean(scores["pisac"])) for four in scores.values())
    assert f"rows, is {deviation:.0f}." in section
    assert f"±{half_width:.0f}, and the largest is {largest:.0f}." in section


def test_the_table_of_long_holds_every_stored_run():
    curves, _ = runs.read_runs([RESULTS / "long"])
    (commit,) = {record(curve.folder)["git_commit"] for curve in curves}
    assert f"`{commit[:7]}`" in BESIDE_THE_RUNS
    table = RESULTS_PAGE.partition("| Return at 500,000 frames |")[2]
    assert sorted(curve.folder.name for curve in curves) == sorted(planned_names("long"))
    by_task = collections.defaultdict(list)
    for curve in sorted(curves, key=lambda curve: curve.seed):
        assert curve.frames[-1] == 500_000
        by_task[curve.task].append(curve)
    means = {task: np.mean([curve.returns[-1] for curve in seeds]) for task, seeds in by_task.items()}
    for task, seeds in by_task.items():
        returns = ", ".join(f"{curve.returns[-1]:.0f}" for curve in seeds)
        minutes = ", ".join(f"{60 * curve.hours[-1]:.0f}" for curve in seeds)
        assert cells(table, task)[1:4] == [f"{means[task]:.0f}", returns, minutes]
    benchmark = {curve.task for curve in runs.read_runs([CPU])[0]}
    mean = np.mean([means[task] for task in benchmark])
    assert f"`long` reaches {mean:.0f}" in README
    assert f"**{mean:.0f}**" in RESULTS_PAGE.partition("## The `long` preset")[2].partition("\n## ")[0]
