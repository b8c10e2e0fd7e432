"""Opening a run from someone else runs none of its code, unless the user says so."""

import importlib
import shutil
import sys

import pytest
from helpers import pisac_command, train

import pisac
from pisac.config import sources, users_code
from pisac.errors import InputError
from pisac.storage import trust

ENCODER = """
import pathlib
import gin
from pisac.encoders import ReluConv

pathlib.Path({ran!r}).touch()

with gin.config.interactive_mode():
    @gin.configurable
    def TheirEncoder(input_spec, output_dim, name):
        return ReluConv(input_spec, output_dim=output_dim, name=name)
"""


@pytest.fixture
def foreign(quick_run, tmp_path):
    """A copy of a run, with a module inside that its config.gin imports. Running that makes the file `ran`."""
    folder = shutil.copytree(quick_run, tmp_path / "theirs")
    (folder / "their_code.py").write_text(ENCODER.format(ran=str(tmp_path / "ran")))
    text = (folder / "config.gin").read_text()
    (folder / "config.gin").write_text(text.replace("import quirks", "import quirks\nimport their_code"))
    yield folder
    sys.modules.pop("their_code", None)


def edit_config(folder, old, new):
    text = (folder / "config.gin").read_text()
    assert old in text
    (folder / "config.gin").write_text(text.replace(old, new))


def test_a_run_of_built_in_parts_opens_without_the_code_that_it_imports(foreign, tmp_path, capsys):
    assert pisac_command("eval", foreign) == 0
    assert "opens without importing their_code" in capsys.readouterr().err
    assert not (tmp_path / "ran").exists()


def test_a_run_that_needs_its_code_is_refused_by_every_reader_until_it_is_trusted(foreign, tmp_path, capsys):
    edit_config(foreign, "e_ctor = @pisac.encoders.ReluConv", "e_ctor = @their_code.TheirEncoder")
    for command in ("eval", "inspect", "export"):
        assert pisac_command(command, foreign, "--out", tmp_path / "out") == 2
        assert "their_code. Importing that runs it. If you trust it, add --trust" in capsys.readouterr().err
    for load in (pisac.load_encoder, pisac.load_policy, pisac.load_environment):
        with pytest.raises(InputError, match="trust=True"):
            load(foreign)
    assert not (tmp_path / "ran").exists()
    assert pisac_command("eval", foreign, "--trust") == 0
    assert (tmp_path / "ran").exists() and pisac.load_encoder(foreign, trust=True)


def test_a_tasks_module_is_code_too_also_from_inside_the_run(foreign, tmp_path, monkeypatch):
    edit_config(foreign, "task_name = 'Slider-v0'", "task_name = 'their_code:Slider-v0'")
    monkeypatch.chdir(foreign)
    assert pisac_command("eval", ".") == 2
    assert not (tmp_path / "ran").exists()


def test_a_copy_of_ones_own_run_opens_with_its_code(tmp_path):
    (tmp_path / "my_code.py").write_text(ENCODER.format(ran=str(tmp_path / "ran")).replace("Their", "My"))
    (tmp_path / "mine.gin").write_text("import my_code\ntrain_eval.e_ctor = @MyEncoder")
    train(tmp_path / "run", "learn_ceb=False", "num_frames=204", configs=["debug", tmp_path / "mine.gin"])
    del sys.modules["my_code"]
    (tmp_path / "ran").unlink()
    copy = shutil.copytree(tmp_path / "run", tmp_path / "copy", ignore=shutil.ignore_patterns("events.*"))
    assert pisac.load_encoder(copy) and (tmp_path / "ran").exists()


def test_an_installed_package_is_recorded_without_its_folder_and_is_trusted_once_trained_with(tmp_path, monkeypatch):
    packages = tmp_path / "site-packages"
    packages.mkdir()
    (packages / "some_package.py").touch()
    monkeypatch.syspath_prepend(packages)
    importlib.import_module("some_package")
    hashes, folders = users_code.modules(["some_package"])
    del sys.modules["some_package"]
    assert (list(hashes), folders) == (["some_package"], [])
    config = sources.from_text("import some_package", "config.gin")
    assert trust.known_code_only(config)[1] == ["some_package"]
    trust.remember(hashes, folders)
    assert trust.known_code_only(config) == (config, [])
