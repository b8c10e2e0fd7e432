"""pisac replaces and deletes only what it wrote, and checks a run's own files before it goes on."""

import functools
import json
import shutil

import pytest
from helpers import FIXTURES, contents, outputs, pisac_command, record, rows, train

from pisac.errors import InputError
from pisac.storage import files, ledger

pytestmark = pytest.mark.usefixtures("undrawn")
LOGS = FIXTURES / "format_1_logs/cartpole-swingup_pisac_seed10"
write_report = functools.partial(ledger.write_output, "report")
FOREIGN = (
    "notes/a.zip.partial",
    "videos/20261225120000_talk.mp4",
    "videos/000009000.gif",
    "images/1735000000_fig.png",
    "images/000009999_figure.png",
    "checkpoints/999999999-999999999.npz",
    "episodes/900000000-900000030.npz",
    "events.out.tfevents.1.mine",
)


def put(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"mine: {name}")
    return {folder / name: (folder / name).read_bytes() for name in names}


@pytest.mark.parametrize(
    ("command", "names"),
    [
        ("export", ["manifest.json", "encoder/model.py", "policy/notes.md"]),
        ("export", ["policy"]),
        ("report", ["tables.tex"]),
        ("inspect", ["index.html"]),
    ],
)
def test_a_command_refuses_a_folder_where_someones_file_has_its_name(command, names, quick_run, tmp_path, capsys):
    mine = put(tmp_path, *names)
    assert pisac_command(command, quick_run, "--out", tmp_path) == 2
    assert f"{names[0]} was not written by `pisac {command}`" in capsys.readouterr().err
    assert contents(tmp_path) == mine


def test_new_output_replaces_the_old_and_leaves_all_else(tmp_path):
    write_report(tmp_path, {"index.html": b"1", "old/figure.png": b"1", "edited.png": b"1"})
    ledger.write_output("export", tmp_path, {"manifest.json": b"2"})
    put(tmp_path, "edited.png", "notes.md")
    write_report(tmp_path, {"index.html": b"3"})
    assert {path.name for path in tmp_path.iterdir()} == {
        "index.html",
        "edited.png",
        "notes.md",
        "manifest.json",
        ledger.LEDGER,
    }
    assert (tmp_path / "index.html").read_bytes() == b"3"
    with pytest.raises(InputError, match="edited.png .* has been changed since"):
        write_report(tmp_path, {"index.html": b"4", "edited.png": b"4"})


def test_output_that_has_lost_its_ledger_is_not_replaced(tmp_path):
    write_report(tmp_path, {"index.html": b"first"})
    (tmp_path / ledger.LEDGER).unlink()
    with pytest.raises(InputError, match="index.html was not written by"):
        write_report(tmp_path, {"index.html": b"second"})
    assert (tmp_path / "index.html").read_bytes() == b"first"


def test_a_report_never_overwrites_its_input(tmp_path, capsys):
    assert pisac_command("report", LOGS, "--out", tmp_path) == 0
    before = contents(tmp_path)
    assert pisac_command("report", LOGS, "--baselines", tmp_path / "scores.csv", "--out", tmp_path) == 2
    assert "scores.csv is an input" in capsys.readouterr().err and contents(tmp_path) == before


def test_eval_keeps_someones_video_and_table(quick_run, tmp_path):
    folder = shutil.copytree(quick_run, tmp_path / "run")
    mine = put(folder, "talk.gif", "watch.csv")
    assert (
        pisac_command("eval", folder, "--video", folder / "talk.gif") == pisac_command("eval", folder, "--watch") == 2
    )
    assert mine.items() <= contents(folder).items()


def test_a_full_disk_under_export_is_one_line(quick_run, tmp_path, capsys):
    (tmp_path / f"manifest.json{files.PARTIAL}").symlink_to("/dev/full")
    assert pisac_command("export", quick_run, "--out", tmp_path) == 1
    assert capsys.readouterr().err.splitlines()[-1:] == ["error: OSError: [Errno 28] No space left on device"]
    assert pisac_command("export", quick_run, "--out", tmp_path) == 0


def test_extending_a_run_keeps_every_foreign_file_and_mends_line_ends(quick_run, tmp_path):
    folder = shutil.copytree(quick_run, tmp_path / "run")
    mine, in_the_way = put(folder, *FOREIGN), put(folder, "videos/000001240.gif")
    (folder / "eval.csv").write_bytes((folder / "eval.csv").read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    train(folder, "num_frames=1240")
    assert mine.items() <= contents(folder).items()
    assert [path.read_bytes() for path in folder.glob("videos/*.kept")] == list(in_the_way.values())
    assert (folder / "eval.csv").read_bytes().startswith((quick_run / "eval.csv").read_bytes())


def test_a_run_with_no_ledger_clears_its_own_files_and_keeps_others(tmp_path):
    folder = shutil.copytree(FIXTURES / "format_1", tmp_path / "run")
    mine = put(folder, *FOREIGN)
    assert pisac_command("train", "--config", folder / "config.gin", "--root_dir", folder, "--frames=340") == 0
    assert mine.items() <= contents(folder).items()
    assert not (folder / "checkpoints/000000000-000000000.npz").exists()


def edit(name, change):
    return lambda folder: (folder / name).write_text(change((folder / name).read_text()))


def without(key):
    return edit("run.json", lambda text: json.dumps({k: v for k, v in json.loads(text).items() if k != key}))


@pytest.mark.parametrize(
    ("damage", "frames", "message"),
    [
        (edit("eval.csv", lambda text: text.replace(",", ";")), 1300, "eval.csv is damaged"),
        (edit("eval.csv", lambda text: text.replace("\n300,", "\n301,", 1)), 1300, "eval.csv has been changed"),
        (edit("train.csv", lambda text: text.replace("\n100,", "\n100,,", 1)), 1200, "train.csv is damaged: line 2"),
        (
            lambda run: [(run / "eval.csv").unlink(), shutil.rmtree(run / "checkpoints")],
            1200,
            "lost eval.csv, checkpoints/",
        ),
        (without("threads"), 1300, "run.json is damaged: it has no 'threads'"),
        (without("modules"), 1300, "run.json is damaged: it has no 'modules'"),
        (edit("run.json", lambda text: text.replace('"seed": 3', '"seed": "3"')), 1300, "'seed' is '3'"),
    ],
)
def test_a_changed_or_lost_file_is_refused_by_name(damage, frames, message, quick_run, tmp_path):
    folder = shutil.copytree(quick_run, tmp_path / "run")
    damage(folder)
    before = contents(folder)
    with pytest.raises(InputError, match=message):
        train(folder, f"num_frames={frames}")
    assert contents(folder) == before


@pytest.mark.slow
def test_pretraining_extends_in_its_default_folder_logs_as_if_unbroken_and_keeps_its_snapshots(tmp_path, monkeypatch):
    def pretrain(updates, *more):
        options = (f"--config={FIXTURES}/stored/pretraining/config.gin", f"--set=initial_feature_step={updates}")
        assert pisac_command("pretrain", FIXTURES / "stored/plain", *options, *more) == 0

    monkeypatch.chdir(tmp_path)
    pretrain(7), pretrain(12), pretrain(12, "--root_dir=whole")
    (folder,) = (tmp_path / "runs").iterdir()
    assert rows(folder / "train.csv") == rows(tmp_path / "whole/train.csv")
    assert [row["gradient_steps"] for row in rows(folder / "train.csv")] == ["5", "10", "12"]
    assert outputs(folder)["snapshots"] == [f"{updates:09d}.npz" for updates in (5, 7, 10, 12)]
    assert record(folder)["gradient_steps"] == 12
