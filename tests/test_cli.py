import os
import pty
import re
import subprocess
import sys

import pytest
from helpers import QUICK, command, record, run_command

from pisac import cli, launch
from pisac.cli import bench
from pisac.config import sources


@pytest.mark.parametrize(
    ("arguments", "nearest"),
    [
        ("train cartpole-swingpu", "cartpole-swingup"),
        ("train dmc_cartpole_swingpu", "cartpole-swingup"),
        ("train walker-walk --config cup", "cpu"),
        ("train walker-walk --set bach_size=3", "batch_size"),
        ("train walker-walk --frame 3", "--frames"),
        ("trian", "train"),
        ("sweep smok", "smoke"),
    ],
)
def test_a_typo_gets_one_line_with_the_nearest_name_and_status_2(arguments, nearest, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert cli.main(arguments.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert f"Did you mean '{nearest}'?" in line
    assert not list(tmp_path.iterdir())


def test_a_gymnasium_id_is_offered_with_its_prefix(capsys):
    assert cli.main(["train", "Pendulum-v1"]) == 2
    assert re.search("'pendulum-swingup'.*'gym:Pendulum-v1'", capsys.readouterr().err)


def test_a_mistake_in_a_users_module_names_its_line_and_gives_the_traceback_on_request(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mistaken.py").write_text("\n\n1 / 0")
    (tmp_path / "a.gin").write_text("import mistaken")
    for asked in ("", "1"):
        monkeypatch.setenv("PISAC_TRACEBACK", asked)
        assert cli.main(["train", "cartpole-swingup", "--config=a.gin"]) == 2
        errors = capsys.readouterr().err
        assert "mistaken.py, line 3" in errors and ("Traceback" in errors) == bool(asked)


def test_list_shows_tasks_presets_sweeps_and_settings(capsys):
    assert cli.main(["list"]) == cli.main(["list", "settings"]) == 0
    assert {"cheetah-run*", "dog-fetch", "no_compression", "smoke", "ceb_beta"} <= set(capsys.readouterr().out.split())


def test_the_default_folder_follows_what_is_learned_and_not_the_budget(monkeypatch):
    folders = []
    monkeypatch.setattr(launch, "train", lambda folder, config: folders.append(str(folder)))
    for extra in ("", "--frames 200k --set num_eval_episodes=3", "--seed 1 --set gamma=0.9"):
        assert cli.main(f"train cartpole-swingup --config cpu {extra}".split()) == 0
    assert folders == ["runs/cartpole-swingup_cpu"] * 2 + ["runs/cartpole-swingup_cpu_gamma=0.9_seed1"]


@pytest.mark.slow
def test_a_terminal_gets_a_progress_bar(tmp_path):
    ours, theirs = pty.openpty()
    arguments = command("train", *QUICK, "--config=sac", "--frames=600")
    process = subprocess.Popen(
        arguments, stdout=theirs, stderr=theirs, cwd=tmp_path, env=os.environ | {"TERM": "xterm", "COLUMNS": "120"}
    )
    os.close(theirs)
    screen = b""
    with pytest.raises(OSError):  # Reading fails once the command has closed the terminal.
        while True:
            screen += os.read(ours, 4096)
    assert process.wait() == 0
    assert re.search(r"━.*/600 frames +[\d.,]+ frames/s +\d:\d\d:\d\d left +return \d", screen.decode())


def test_the_releases_command_works(tmp_path):
    bindings = ["train_pisac.train_eval.num_frames = 240", "train_pisac.train_eval.domain_name = 'pendulum'"]
    flags = ["--gin_file=pisac/config/pisac.gin", "--gin_file=debug", *(f"--gin_bindings={line}" for line in bindings)]
    subprocess.run([sys.executable, "-m", "pisac.run", f"--root_dir={tmp_path}", *flags], check=True)
    assert (record(tmp_path)["task"], record(tmp_path)["status"]) == ("pendulum-swingup", "finished")


@pytest.mark.slow
def test_doctor_names_each_broken_part_and_its_fix(tmp_path):
    assert re.search(r"ok +Renderer: .* ms per image", run_command("doctor").stdout)
    (tmp_path / "tensorflow.py").write_text("import os; os.abort()")
    result = run_command("doctor", env=os.environ | {"PYTHONPATH": str(tmp_path), "MUJOCO_GL": "nonsense"})
    assert result.returncode == 1
    assert re.search(
        r"PROBLEM +TensorFlow: .*pip install.*\nPROBLEM +Renderer: .*apt-get install.*\nok +Memory", result.stdout
    )


def test_bench_prints_every_figure_also_of_an_offline_preset(capsys, monkeypatch):
    monkeypatch.setattr(bench, "_SECONDS", 0.05)
    bench.run(sources.from_command("cartpole-swingup", ["debug", "offline"]))
    figures = dict(re.findall(r"^(.{19})([\d,.]+)", capsys.readouterr().out, re.MULTILINE))
    expected = "update,its arithmetic,environment step,evaluation,frames per second,peak memory,100k frames,500k frames"
    assert [name.strip() for name in figures][-8:] == expected.split(",")
