import os
import tempfile

import pytest
from hypothesis import settings

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ["XDG_STATE_HOME"] = tempfile.mkdtemp(prefix="pisac-state-")
os.environ.setdefault("HYPOTHESIS_STORAGE_DIRECTORY", tempfile.gettempdir() + "/pisac-hypothesis")
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=100, database=None)
settings.load_profile("quick")


def pytest_sessionstart():
    """Tests compare runs made here with runs of child processes, so TensorFlow gets the command's set-up."""
    from pisac import launch, machine

    launch.load_tensorflow()
    from pisac.envs import renderer
    from pisac.training import runtime

    runtime.start(machine.threads(), devices=2)
    renderer.choose()


@pytest.fixture(scope="session")
def reference(tmp_path_factory):
    """A finished `debug` run, made by the command in one go. Tests may not change it."""
    from helpers import DEBUG, run_command

    folder = tmp_path_factory.mktemp("reference") / "a run [1]"
    result = run_command("train", *DEBUG, "--root_dir", folder)
    assert result.returncode == 0, result.stderr
    (folder.parent / "terminal.txt").write_text(result.stdout + result.stderr)
    return folder
