"""The package outside its checkout, and the set-up script."""

import os
import shutil
import subprocess
import sys
import zipfile

import pytest
from helpers import REPOSITORY, record

TRAIN = ("train", "cartpole-swingup", "--config=debug", "--frames=240", "--root_dir=run")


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
        for pattern in ("pisac/*/*.py", "pisac/configs/*.gin", "pisac/configs/*/*.*[nl]")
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
