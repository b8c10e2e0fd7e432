import csv
import json
import shutil
import subprocess
import sys

import pytest
from helpers import FIXTURES, make_run, record

import pisac
from pisac.errors import InputError
from pisac.report import page, runs

LOGS = FIXTURES / "format_1_logs"  # Two runs of the `cpu` preset, as the first release wrote them.
TASK = "cartpole-swingup"


def methods(folder):
    return sorted({(curve.method, curve.task) for curve in runs.read_runs([folder])[0]})


def read_csv(path):
    return list(csv.reader(path.read_text().splitlines()))


def test_tables_and_curves_use_only_what_each_seed_reached(tmp_path):
    make_run(tmp_path / "runs/a", 0, {50_000: 10, 100_000: 100, 150_000: 400}, num_frames=150_000)
    make_run(tmp_path / "runs/b", 1, {50_000: 20, 90_000: 200, 120_000: 300}, eval_env_interval=5)
    make_run(tmp_path / "runs/c", 2, {50_000: 60})
    shutil.copytree(tmp_path / "runs/a", tmp_path / "copy")
    page.write([tmp_path / "runs", tmp_path / "runs/a", tmp_path / "copy"], tmp_path / "out")
    scores = read_csv(tmp_path / "out/scores.csv")
    assert scores[:2] == [["method", "task", "seed", "frames", "return"], ["pisac", TASK, "0", "50000", "10.0"]]
    assert len(scores) == 8
    text = (tmp_path / "out/tables.md").read_text()
    assert f"| {TASK} | 150.0 [-485.3, 785.3] (2)† |" in text
    assert f"| {TASK} | 82.5 [-266.9, 431.9] (2) |" in text
    assert "253.3" in text and "(3) at 50,000–150,000" in text and "500k" not in text
    points = {row[2]: row[3:] for row in read_csv(tmp_path / "out/curves.csv")}
    assert (points["50000"][0], points["50000"][3], points["150000"]) == ("30.0", "3", ["400.0", "", "", "1"])


@pytest.mark.usefixtures("undrawn")
def test_runs_that_end_before_the_first_budget_have_their_mean_too(tmp_path):
    make_run(tmp_path / "runs/a", 0, {20_000: 10, 40_000: 20, 60_000: 90})
    make_run(tmp_path / "runs/unfinished", 1, {20_000: 500})
    page.write([tmp_path / "runs"], tmp_path / "out")
    table = (tmp_path / "out/tables.md").read_text().partition("evaluations up to 60k frames")[2]
    assert f"| {TASK} | 40.0 (1) |" in table


@pytest.mark.usefixtures("undrawn")
def test_a_long_run_has_its_mean_up_to_each_budget(tmp_path):
    make_run(tmp_path / "runs/a", 0, {50_000: 10, 100_000: 30, 500_000: 200, 600_000: 900})
    page.write([tmp_path / "runs"], tmp_path / "out")
    short, _, long = (tmp_path / "out/tables.md").read_text().partition("evaluations up to 500k frames")
    assert f"| {TASK} | 20.0 (1) |" in short and f"| {TASK} | 80.0 (1) |" in long


@pytest.mark.parametrize("seeds", [1, 2])
@pytest.mark.usefixtures("undrawn")
def test_a_table_explains_a_missing_interval_only_if_one_is_missing(seeds, tmp_path):
    for seed in range(seeds):
        make_run(tmp_path / f"runs/{seed}", seed, {1000: seed})
    page.write([tmp_path / "runs"], tmp_path / "out")
    assert ("One seed has no interval" in (tmp_path / "out/tables.md").read_text()) == (seeds == 1)


@pytest.mark.parametrize(("other_end", "cautions"), [(2000, 0), (1000, 2)])
@pytest.mark.usefixtures("undrawn")
def test_results_across_tasks_say_when_a_tasks_runs_ended_at_different_frames(other_end, cautions, tmp_path):
    for variant, end in (("pisac", 2000), ("sac_aug", other_end)):
        ceb = variant == "pisac"
        make_run(tmp_path / f"runs/{variant}", 0, {end: 5}, variant=variant, learn_ceb=ceb)
        make_run(tmp_path / f"runs/{variant}-walk", 0, {9000: 5}, "walker-walk", variant, learn_ceb=ceb)
    page.write([tmp_path / "runs"], tmp_path / "out")
    assert (tmp_path / "out/tables.md").read_text().count("ended at different frames") == cautions


@pytest.mark.parametrize(("baseline", "ratio"), [(200, "1.50"), (0, "–")])
@pytest.mark.usefixtures("undrawn")
def test_a_pair_of_methods_has_the_ratio_of_their_means(baseline, ratio, tmp_path):
    make_run(tmp_path / "runs/a", 0, {1000: 300}, variant="pisac")
    make_run(tmp_path / "runs/b", 0, {1000: baseline}, variant="sac_aug", learn_ceb=False)
    page.write([tmp_path / "runs"], tmp_path / "out")
    assert f"| 1.00 | {ratio} |" in (tmp_path / "out/tables.md").read_text()


def test_runs_that_learn_differently_are_never_one_method(tmp_path):
    make_run(tmp_path / "a", 0, {1: 1}, lines="pisac.ceb_task.CEB.temperature = 1.0\n")
    make_run(tmp_path / "b", 0, {1: 1}, learn_ceb=False)
    make_run(tmp_path / "c", 0, {1: 1}, task="walker-walk", action_repeat=2)
    assert methods(tmp_path) == [("learn_ceb=False", TASK), ("learn_ceb=True", TASK), ("learn_ceb=True", "walker-walk")]


def test_one_label_on_two_configs_is_split_by_what_differs(tmp_path):
    make_run(tmp_path / "a", 0, {1: 1}, variant="pisac", batch_size=64)
    make_run(tmp_path / "b", 1, {1: 1}, variant="pisac", batch_size=128)
    make_run(tmp_path / "c", 0, {1: 1}, variant="drq", grid={"gamma": "0.9"}, gamma=0.9)
    assert [name for name, _ in methods(tmp_path)] == ["drq gamma=0.9", "pisac batch_size=128", "pisac batch_size=64"]


@pytest.mark.slow
def test_a_report_repeats_keeps_names_as_text_and_needs_no_tensorflow(tmp_path):
    name = "=<b>$a_1$ & 5%|"
    for seed in (0, 1):
        for beta in (0.0, 0.01, 1.0):
            make_run(
                tmp_path / f"runs/{seed}-{beta}",
                seed,
                {100_000: seed + beta},
                variant=name,
                grid={"ceb_beta": str(beta)},
                ceb_beta=beta,
                frame_shape=(32, 32, 3),
            )
    (tmp_path / "b.csv").write_text(
        f"Method;Task;Seed;Frames;Return\nDrQ;{TASK};0;96000;700,5\ndrq;{TASK};0,0;104000;0\n"
    )
    code = "import sys; from pisac import cli; sys.exit(cli.main() or 'tensorflow' in sys.modules)"
    for out in ("first", "second"):
        subprocess.run(
            [sys.executable, "-c", code, "report", "runs", "--out", out, "--baselines", "b.csv"],
            cwd=tmp_path,
            check=True,
        )
    files = {path.name: path.read_bytes() for path in (tmp_path / "first").iterdir()}
    assert files == {path.name: path.read_bytes() for path in (tmp_path / "second").iterdir()}
    assert {"curves_frames.pdf", "curves_hours.png", "across_tasks_100k.pdf", "grid_ceb_beta.png"} <= files.keys()
    html = files["index.html"].decode()
    assert (
        "=<b>" not in html
        and "&lt;b&gt;$a_1$ &amp; 5%" in html
        and "http" not in html.replace("base64", "").split("data:")[0]
    )
    assert "700.5 (1)†" in html and "frame_shape is (32, 32, 3), not (84, 84, 3)" in html
    assert rb"=\textless{}b\textgreater{}\$a\_1\$ \& 5\%\textbar{}" in files["tables.tex"]
    assert files["scores.csv"].splitlines()[1].startswith(b"'=<b>")


def test_bad_input_is_refused_before_anything_is_written(tmp_path):
    with pytest.raises(InputError, match="No run with an evaluation"):
        page.write([tmp_path], tmp_path / "out")
    make_run(tmp_path / "a", 0, {1: 1})
    (tmp_path / "b.csv").write_text(f"method,task,seed,frames,return\nX,{TASK},0,5,1\nX,{TASK},0,5,2\n")
    with pytest.raises(InputError, match="line 3: .* two returns at 5 frames"):
        page.write([tmp_path], tmp_path / "out", [tmp_path / "b.csv"])
    assert not (tmp_path / "out").exists()


def stored_copies(tmp_path):
    return [shutil.copytree(LOGS / f"{TASK}_pisac_seed{seed}", tmp_path / f"seed{seed}") for seed in (10, 11)]


@pytest.mark.parametrize(
    ("line", "count"),
    [
        ("train_pisac.train_eval.inputs = 'pixels'", 1),
        ("pisac.networks.Critic.layer_norm = False", 1),
        ("pisac.sac_agent.SacAgent.pessimism = 0.5", 1),
        ("pisac.sac_agent.SacAgent.from_a_later_release = 1", 1),
        ("pisac.networks.Critic.layer_norm = True", 2),
    ],
)
def test_a_run_that_lacks_a_newer_setting_has_its_default(line, count, tmp_path):
    with (stored_copies(tmp_path)[0] / "config.gin").open("a") as file:
        file.write(line)
    assert len(methods(tmp_path)) == count


@pytest.mark.parametrize(
    "change",
    [
        lambda lines: lines[:24],
        lambda lines: lines[:31],
        lambda lines: lines[:-1],
        lambda lines: [*lines[:15], *lines[16:]],
        lambda lines: [*lines[:15], *lines[14:]],
        lambda lines: [line.replace(",", ";") for line in lines],
        lambda lines: [lines[0], "10000,2500,1750,0,nan,1\n", *lines[2:]],
        lambda lines: [],
    ],
)
def test_a_damaged_log_is_named_and_gives_no_score(change, tmp_path):
    log = stored_copies(tmp_path)[0] / "eval.csv"
    log.write_text("".join(change(log.read_text().splitlines(keepends=True))))
    curves, (note,) = runs.read_runs([tmp_path])
    assert [curve.seed for curve in curves] == [11]
    assert note.startswith("seed10 is left out") and "eval.csv is damaged" in note
    with pytest.raises(InputError, match="eval.csv is damaged"):
        pisac.load_results(log.parent)


@pytest.mark.usefixtures("undrawn")
def test_a_log_that_lacks_a_whole_evaluation_has_no_mean(tmp_path):
    log = stored_copies(tmp_path / "runs")[0] / "eval.csv"
    log.write_text("".join(line for line in log.read_text().splitlines(True) if not line.startswith("20000,")))
    page.write([tmp_path / "runs"], tmp_path / "out")
    assert f"| {TASK} | 389.5 (1) |" in (tmp_path / "out/tables.md").read_text()


def test_runs_of_different_code_in_one_method_are_named(tmp_path):
    for folder, digest in zip(stored_copies(tmp_path), "ab"):
        (folder / "run.json").write_text(json.dumps(record(folder) | {"modules": {"pisac": "same", "my_loss": digest}}))
    assert runs.read_runs([tmp_path])[1] == [
        "The method pisac pools runs of different code of my_loss: seed10; against seed11."
    ]


def test_a_plain_run_of_another_agent_goes_by_that_agent(tmp_path):
    for agent, variant in (("DQN", "pisac"), ("PPO", None), ("DrQV2", "mine"), ("SacAgent", "pisac")):
        module = "sac_agent" if agent == "SacAgent" else "agents"
        lines = f"train_pisac.train_eval.agent_ctor = @pisac.{module}.{agent}\n"
        make_run(tmp_path / agent, 0, {100_000: 1}, variant=variant, lines=lines)
    assert methods(tmp_path) == [(name, TASK) for name in ("DQN", "PPO", "mine", "pisac")]


def test_methods_that_differ_in_much_get_numbers_and_a_table_and_all_names_stay_text(tmp_path):
    stored_copies(tmp_path / "runs")
    make_run(tmp_path / "runs/other", 0, {100_000: 1})
    (tmp_path / "b.csv").write_text("method,task,seed,frames,return\n<img src=x>,walker-walk,0,100000,1\n")
    make_run(tmp_path / "runs/walk", 0, {100_000: 1}, task="walker-walk")
    page.write([tmp_path / "runs"], tmp_path / "out", [tmp_path / "b.csv"])
    assert [method for method, task in methods(tmp_path / "runs") if task == TASK] == ["pisac", "pisac #1"]
    text = (tmp_path / "out/tables.md").read_text()
    assert "| batch_size | 128 | 256 |" in text
    assert "lack of a task: pisac, &lt;img src=x&gt;" in text and "<" not in text
