"""The package outside its checkout, and the set-up script."""

import os
import pty
import shutil
import subprocess
import sys
import tomllib
import zipfile

import pytest
from helpers import REPOSITORY, contents, record

TRAIN = ("train", "cartpole-swingup", "--config=debug", "--frames=240", "--root_dir=run")


@pytest.mark.slow
def test_the_wheel_holds_only_pisac_and_trains(tmp_path):
    source = tmp_path / "source"
    for folder in ("pisac", "encoders", "configs"):
        shutil.copytree(REPOSITORY / folder, source / folder, symlinks=True)
    for file in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(REPOSITORY / file, source)
    subprocess.run(
        [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "--no-build-isolation", "-w", tmp_path, source],
        check=True,
    )
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
        names = set(wheel.namelist())
    assert {name.split("/")[0].split("-")[0] for name in names} == {"pisac"}
    shipped = [
        path
        for pattern in ("pisac/*/*.py", "pisac/configs/**/*.gin", "pisac/configs/**/*.toml")
        for path in REPOSITORY.glob(pattern)
    ]
    assert {str(path.relative_to(REPOSITORY)) for path in shipped} <= names
    code = "import sys, pisac.cli, pisac.configs; assert '/site/' in pisac.configs.__file__; sys.exit(pisac.cli.main())"
    subprocess.run(
        [sys.executable, "-c", code, *TRAIN],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path / "site")},
        check=True,
    )
    assert record(tmp_path / "run")["git_commit"] is None


@pytest.mark.slow
def test_it_installs_from_a_git_url(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    subprocess.run([tmp_path / "venv/bin/pip", "install", "-q", f"git+{REPOSITORY.as_uri()}"], check=True)
    subprocess.run([tmp_path / "venv/bin/pisac", *TRAIN], cwd=tmp_path, check=True)
    assert record(tmp_path / "run")["status"] == "finished"


@pytest.fixture
def checkout(tmp_path):
    """The real scripts, with a venv whose pip only keeps a diary, and is killed while `cut` exists."""
    root = tmp_path / "a checkout"
    shutil.copytree(REPOSITORY / "scripts", root / "scripts")
    (root / ".venv/bin").mkdir(parents=True)
    (root / "bin").mkdir()
    files = {
        "requirements.txt": "",
        "pyproject.toml": "",
        ".venv/bin/pisac": '#!/bin/sh\necho "ran $*"',
        ".venv/bin/python": '#!/bin/sh\n[ "$2" = pip ] || exit 0\necho "$*" >>calls; sleep .5; [ ! -e cut ] || kill $$',
    }
    for name, text in files.items():
        (root / name).write_text(text)
        (root / name).chmod(0o755)
    return root


def test_two_calls_at_once_install_once(checkout):
    calls = [
        subprocess.Popen([checkout / "scripts/pisac", "list"], stdout=subprocess.PIPE, text=True) for _ in range(2)
    ]
    assert [call.communicate()[0] for call in calls] == ["ran list\n"] * 2
    assert len((checkout / "calls").read_text().splitlines()) == 1


def test_an_install_that_was_cut_short_is_completed(checkout):
    (checkout / "cut").touch()
    assert subprocess.run([checkout / "scripts/pisac", "list"]).returncode == 1
    (checkout / "cut").unlink()
    for _ in range(2):
        subprocess.run([checkout / "scripts/pisac", "list"], check=True)
    assert ["--ignore-installed" in call for call in (checkout / "calls").read_text().splitlines()] == [False, True]


@pytest.mark.parametrize("own_file", ["notes.txt", "pyvenv.cfg"])
def test_a_folder_that_set_up_did_not_make_is_never_cleared(own_file, checkout, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / own_file).write_text("keep me")
    variables = os.environ | {"PISAC_VENV": str(tmp_path / "mine")}
    result = subprocess.run([checkout / "scripts/setup"], env=variables, capture_output=True, text=True)
    assert (result.returncode, "did not make it, so it stays as it is" in result.stderr) == (1, True)
    assert contents(tmp_path / "mine") == {tmp_path / "mine" / own_file: b"keep me"}


@pytest.mark.parametrize(
    ("user_id", "typed", "called", "said"),
    [
        (1000, None, [], "Install one with: sudo apt-get install"),
        (1000, "n", [], "Install one with: sudo apt-get install"),
        (1000, "y", ["sudo"], "[y/N]"),
        (0, None, ["apt-get", "apt-get"], "Installing one, as root: apt-get install"),
    ],
)
def test_without_opengl_sudo_runs_only_after_a_yes_at_a_terminal(user_id, typed, called, said, checkout):
    commands = {"ldconfig": "", "id": f"echo {user_id}"}
    commands |= {name: f'echo {name} >>"{checkout}/system calls"' for name in ("sudo", "apt-get")}
    for name, line in commands.items():
        (checkout / "bin" / name).write_text(f"#!/bin/sh\n{line}\n")
        (checkout / "bin" / name).chmod(0o755)
    (checkout / "system calls").touch()
    variables = os.environ | {"PATH": f"{checkout}/bin:{os.environ['PATH']}", "MUJOCO_GL": ""}
    ours, theirs = pty.openpty()
    os.write(ours, f"{typed}\n".encode())
    subprocess.run(
        [checkout / "scripts/setup"], env=variables, stdin=theirs if typed else subprocess.DEVNULL, stderr=theirs
    )
    assert said in os.read(ours, 4096).decode()
    assert (checkout / "system calls").read_text().split() == called


def test_the_package_list_names_every_folder():
    listed = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    patterns = ("*/*.py", "configs/**/*.gin", "configs/**/*.toml")
    files = [path for pattern in patterns for path in (REPOSITORY / "pisac").glob(pattern)]
    assert {".".join(path.parent.relative_to(REPOSITORY).parts) for path in files} == set(listed) - {"pisac"}
