"""The committed runs are the whole `cpu` sweep, and the docs quote what the report makes of them."""

import re

import numpy as np
from helpers import REPOSITORY, record

from pisac import cli
from pisac.report import page, runs
from pisac.sweep import points

RESULTS = REPOSITORY / "results/cpu"
RESULTS_PAGE = (REPOSITORY / "docs/results.md").read_text()


def test_every_run_of_the_sweep_is_there_whole_and_from_the_stated_commit():
    planned = points.from_arguments(cli.make_parser().parse_args(["sweep", "cpu"]))
    assert sorted(folder.name for folder in RESULTS.iterdir()) == sorted(point.name for point in planned)
    (commit,) = {record(folder)["git_commit"] for folder in RESULTS.iterdir()}
    assert f"`{commit[:7]}`" in RESULTS_PAGE
    curves, notes = runs.read_runs([RESULTS])
    assert not notes and len(curves) == len(planned)
    for curve in curves:
        np.testing.assert_array_equal(curve.frames, np.arange(1, 11) * 10_000)


def test_the_docs_quote_the_reports_estimates(tmp_path):
    page.write([RESULTS], tmp_path)
    reported = (tmp_path / "tables.md").read_text()
    for text in (RESULTS_PAGE, (REPOSITORY / "README.md").read_text()):
        quoted = re.findall(r"[\d.]+ \[[\d.]+, [\d.]+\]", text.replace("*", ""))
        assert quoted and [estimate for estimate in quoted if estimate not in reported] == []
