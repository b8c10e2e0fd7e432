import ast
import subprocess
import sys

import pytest
from helpers import REPOSITORY

# Lowest first, as in docs/architecture.md.
LAYERS = [
    "config configs errors seeds machine naming signals __init__",
    "encoders storage",
    "envs data",
    "agent sac_agent tanh_normal_projection_network objectives",
    "training",
    "cli run commands train_pisac sweep report analysis bench doctor __main__",
]
LEVEL = {name: level for level, names in enumerate(LAYERS) for name in names.split()}


def imported_parts(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                parts = [*filter(None, getattr(node, "module", "").split(".")), *alias.name.split(".")]
                yield from parts[1:2] if parts[0] == "pisac" else ()


def test_imports_point_down():
    files = {*REPOSITORY.glob("pisac/*.py"), *REPOSITORY.glob("pisac/*/*.py")}
    assert REPOSITORY / "pisac/encoders/conv.py" in files
    for path in files:
        own = path.relative_to(REPOSITORY / "pisac").parts[0].removesuffix(".py")
        assert [part for part in imported_parts(path) if LEVEL[part] > LEVEL[own]] == [], path


@pytest.mark.parametrize("module", ["cli", "sweep.director", "report.page", "doctor", "storage.results"])
def test_it_loads_without_tensorflow(module):
    code = f"import sys, pisac.{module}; sys.exit(bool({{'tensorflow', 'mujoco'}} & sys.modules.keys()))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
