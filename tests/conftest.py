import fcntl
import gc
import os
import tempfile

import pytest
from hypothesis import settings

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
if "PYTEST_XDIST_WORKER" not in os.environ:  # Workers inherit it, and so trust the code of one another's runs.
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


@pytest.fixture(scope="module", autouse=True)
def _spare_the_collector():
    """TensorFlow keeps millions of objects from each trace, which every later collection would search again."""
    yield
    gc.freeze()


def _finished_run(name, arguments, tmp_path_factory):
    """Made by the command in one go, and only once for all of pytest's workers. Tests may not change it."""
    from helpers import run_command

    base = tmp_path_factory.getbasetemp()
    place = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / name
    place.mkdir(exist_ok=True)
    folder = place / "a run [1]"
    with (place / "terminal.txt").open("a") as terminal:
        fcntl.flock(terminal, fcntl.LOCK_EX)
        if not (place / "terminal.txt").read_text():
            result = run_command("train", *arguments, "--root_dir", folder)
            assert result.returncode == 0, result.stderr
            terminal.write(result.stdout + result.stderr)
    return folder


@pytest.fixture(scope="session")
def reference(tmp_path_factory):
    """A `debug` run on the real simulator."""
    from helpers import DEBUG

    return _finished_run("reference", DEBUG, tmp_path_factory)


@pytest.fixture(scope="session")
def quick_run(tmp_path_factory):
    """A run with the same lengths and intervals on a fake task, for tests of plumbing."""
    from helpers import QUICK

    return _finished_run("quick", QUICK, tmp_path_factory)


@pytest.fixture
def undrawn(monkeypatch):
    """Figures are built and not rasterised, which is most of a page's time. For tests of its text and tables."""
    monkeypatch.setattr("pisac.report.style.encode", lambda figure, kind="png": b"")


@pytest.fixture(scope="session")
def resnet_weights(tmp_path_factory):
    """A folder with random weights under timm's names."""
    import numpy as np
    from safetensors.numpy import save_file

    generator, tensors = np.random.default_rng(0), {}
    shapes = {("conv1", "bn1"): (64, 3, 7, 7), ("layer2.0.downsample.0", "layer2.0.downsample.1"): (128, 64, 1, 1)}
    for block, inputs, width in (("1.0", 64, 64), ("1.1", 64, 64), ("2.0", 64, 128), ("2.1", 128, 128)):
        shapes[f"layer{block}.conv1", f"layer{block}.bn1"] = (width, inputs, 3, 3)
        shapes[f"layer{block}.conv2", f"layer{block}.bn2"] = (width, width, 3, 3)
    for (conv, norm), shape in shapes.items():
        tensors[f"{conv}.weight"] = generator.standard_normal(shape, np.float32) / np.prod(shape[1:], dtype="f") ** 0.5
        for part in ("weight", "bias", "running_mean", "running_var"):
            tensors[f"{norm}.{part}"] = generator.uniform(0.5, 1, shape[0]).astype(np.float32)
    folder = tmp_path_factory.mktemp("resnet")
    save_file(tensors, folder / "model.safetensors")
    return folder
