import ast
import graphlib
import subprocess
import sys

import pytest
from helpers import REPOSITORY

# Lowest first, as in docs/architecture.md.
LAYERS = [
    "compat config configs errors machine migration hooks naming seeds signals __init__",
    "agent",
    "core",
    "encoders storage",
    "envs data",
    "agents objectives",
    "learner",
    "summaries",
    "training",
    "launch train_pisac",
    "sweep report",
    "analysis",
    "cli",
    "run __main__",
]
LEVEL = {name: level for level, names in enumerate(LAYERS) for name in names.split()}


def import_graph(package):
    """By module, the package's modules that it imports, at its top or inside a function."""
    paths = {*package.glob("*.py"), *package.glob("*/*.py")}
    modules = {
        ".".join(p.relative_to(package.parent).with_suffix("").parts).removesuffix(".__init__"): p for p in paths
    }
    graph = {name: set() for name in modules}
    for name, path in modules.items():
        for node in ast.walk(ast.parse(path.read_text())):
            for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
                assert not getattr(node, "level", 0), f"{path} has a relative import"
                parent = getattr(node, "module", None)
                full = f"{parent}.{alias.name}" if parent else alias.name
                graph[name] |= {full if full in modules else parent} & modules.keys()
    return graph


def part(module):
    return [*module.split("."), "__init__"][1]


def test_imports_point_down():
    graph = import_graph(REPOSITORY / "pisac")
    assert "pisac.encoders.frn" in graph["pisac.encoders.conv"]
    for module, imported in graph.items():
        assert [other for other in imported if LEVEL[part(other)] > LEVEL[part(module)]] == [], module


def test_no_modules_and_no_packages_import_each_other():
    graph = import_graph(REPOSITORY / "pisac")
    graphlib.TopologicalSorter(graph).prepare()
    packages = {part(module): set() for module in graph}
    for module, imported in graph.items():
        packages[part(module)] |= {part(other) for other in imported} - {part(module)}
    graphlib.TopologicalSorter(packages).prepare()


def test_a_cycle_through_a_function_is_seen(tmp_path):
    (tmp_path / "p").mkdir()
    (tmp_path / "p/a.py").write_text("from p import b")
    (tmp_path / "p/b.py").write_text("def late():\n    from p.a import something")
    with pytest.raises(graphlib.CycleError):
        graphlib.TopologicalSorter(import_graph(tmp_path / "p")).prepare()


@pytest.mark.parametrize("module", ["cli", "sweep.director", "report.page", "cli.doctor", "storage.results"])
def test_it_loads_without_tensorflow(module):
    code = f"import sys, pisac.{module}; sys.exit(bool({{'tensorflow', 'mujoco'}} & sys.modules.keys()))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
