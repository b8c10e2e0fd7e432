"""The tutorial's commands and the notebook's cells, exactly as they stand."""

import json
import re
import shlex
import subprocess
import sys

import numpy as np
import pytest
from helpers import REPOSITORY, contents, hparams_session, pisac_command, rows
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

import pisac

pytestmark = pytest.mark.slow
RUN = "runs/study/cartpole-swingup_pisac_ceb_beta=0.1_seed0"
TEXT = (REPOSITORY / "docs/tutorial.md").read_text().replace("\\\n", " ")
COMMANDS = [shlex.split(line) for line in re.findall(r"^    scripts/pisac (.*)", TEXT, re.MULTILINE)]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("study"))
        assert [pisac_command(*command) for command in COMMANDS] == [0, 0, 0, 0]
        yield folder


def test_the_report_has_conditions_probes_and_metrics_under_the_new_names(study):
    tables = (study / "report/tables.md").read_text()
    assert "| method | none | colors+camera |" in tables and "| method | position | velocity | reward |" in tables
    assert re.search(r"kept, cartpole-swingup\n\n.*\n.*\n\| No compression \| \S+ \[.*\] \(2\)", tables)
    assert "Return at 300 frames" in tables and "| β = 0.1 |" in tables
    assert {row["metric"] for row in rows(study / "report/metrics.csv")} == {
        "CEB/Iyz",
        "CEB/Ixz_y",
        "Encoder/effective_rank",
    }


def test_the_clean_evaluation_is_the_runs_own_and_the_distracted_one_is_not(study):
    clean, distracted = (
        json.loads(next((study / RUN).glob(f"measurements/returns_{name}*")).read_text())["values"]["return"]
        for name in ("none", "colors")
    )
    assert clean == pisac.load_results(study / RUN).eval["return"].tolist() != distracted


def test_repeating_the_commands_does_nothing_and_needs_no_tensorflow(study):
    before = contents(study / "runs")
    train = [
        "train",
        "cartpole-swingup",
        "--config=debug",
        "--set=ceb_beta=0.1",
        "--seed=0",
        "--frames=300",
        f"--root_dir={RUN}",
    ]
    code = "import sys; from pisac import cli; sys.exit(cli.main() or 'tensorflow' in sys.modules)"
    said = [
        subprocess.check_output([sys.executable, "-c", code, *command], text=True) for command in (*COMMANDS[:2], train)
    ]
    assert "4 of 4 runs finished" in said[0] and "Evaluating 0 of 4" in said[1] and "already finished" in said[2]
    assert contents(study / "runs") == before


def test_inspect_sets_the_runs_side_by_side_and_keeps_its_figures(study):
    html = (study / "pages/index.html").read_text()
    assert html.count('<div class="run">') == 2 * html.count("<h2>")
    assert "Past, actions and future" in html and "<b>300 frames</b>" in html
    own = study / "pages" / RUN.rpartition("/")[2]
    assert {"return.pdf", "saliency.png"} <= {path.name for path in own.iterdir()}
    assert [row["target"] for row in rows(own / "probes_by_dimension.csv")][-3:] == [
        "velocity[0]",
        "velocity[1]",
        "reward",
    ]


def test_tensorboard_leads_with_the_return_and_has_the_video_descriptions_and_the_grid(study):
    (events,) = (study / RUN).glob("events.*")
    values = {v.tag: (e.step, v) for e in LegacyEventFileLoader(str(events)).Load() for v in e.summary.value}
    assert min(values, key=str.lower).startswith(("AverageReturn/", "_hparams")) and "AverageReturn/Eval" in values
    assert values["AverageReturn/video"][1].tensor.string_val[2] == (study / RUN / "videos/000000300.gif").read_bytes()
    assert values["overview/timeline"][0] == values["AverageReturn/video"][0] == values["Eval/AverageReturn"][0] == 300
    assert "one row of the batch" in values["overview/timeline"][1].metadata.summary_description
    assert hparams_session(study / RUN).hparams["ceb_beta"].number_value == 0.1


def test_the_notebook_runs_and_its_train_eval_equals_the_command(study):
    names = {}
    for cell in json.loads((REPOSITORY / "docs/tutorial.ipynb").read_text())["cells"]:
        exec("".join(cell["source"]) if cell["cell_type"] == "code" else "", names)
    assert rows(study / "runs/notebook/beta0.1/train.csv") == rows(study / RUN / "train.csv")
    assert (study / "runs/notebook/beta0.1/config.gin").read_text() == (study / RUN / "config.gin").read_text()
    assert names["scores"]["method"].tolist() == ["ceb_beta=0.0", "ceb_beta=0.1"]
    assert np.all(np.array(list(names["moved"].values())) > 0)
