"""`pisac report`: writes the scores, tables and figures, and the page that holds them all."""

import re
from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from pisac import naming
from pisac.errors import warn
from pisac.report import figures, markup, methods, runs, scores, style
from pisac.report.baselines import protocol_notes, read_baselines
from pisac.report.curve import SCORE_COLUMNS
from pisac.storage import ledger, tables

_OUTPUT = ledger.Output("report", "index.html", b"<title>pisac report</title>")
_BUDGETS = (100_000, 500_000)
_CURVES = (
    "Lines are means over seeds, and bands 95% bootstrap intervals that resample seeds; one seed has no band. "
    "A seed drops out where it ends, marked n=…, and curves.csv has the count behind every point."
)
_ACROSS = (
    "Left: the mean of the middle half of all runs. Middle: the share of runs above each return; a curve that lies "
    "higher is better. Right: the chance that one method's run beats the other's. Returns are not normalised."
)


def _natural_order(name: str) -> tuple:
    """Puts the plain arm first, and batch_size=64 before batch_size=128."""
    pieces = re.split(r"(\d+\.?\d*(?:e[-+]?\d+)?)", name)
    return name != "pisac", [float(piece) if index % 2 else piece for index, piece in enumerate(pieces)], name


def write(folders: Sequence[Path], out: Path, baselines: Path | None) -> Path:
    """Returns the page's path. Nothing is written until all input has been read."""
    our_curves, notes = runs.read_runs(folders)
    others = read_baselines(baselines, our_curves) if baselines else []
    ours = scores.group(sorted(our_curves, key=lambda curve: _natural_order(curve.method)))
    everyone = ours | scores.group(others)
    our_methods, our_tasks = list(dict.fromkeys(method for method, _ in ours)), {task for _, task in ours}
    if others:
        notes += protocol_notes(our_curves)
        if lacking := our_tasks - {curve.task for curve in others}:
            notes.append(f"The baselines have no curve for {', '.join(sorted(lacking))}.")
    for note in notes:
        warn(note)
    contents: dict[str, bytes] = {}

    def embed(name: str, figure: Figure) -> str:
        encoded = {kind: style.encode(figure, kind) for kind in ("png", "pdf")}
        contents.update({f"{name}.{kind}": data for kind, data in encoded.items()})
        return markup.image(encoded["png"], name.replace("_", " "))

    # Baselines often go on much longer, and would squeeze our curves into a corner.
    limit = max(_BUDGETS[0], 1.1 * max(curve.frames[-1] for curve in our_curves))
    by_frames = {key: scores.band(curves, limit=limit) for key, curves in everyone.items() if key[1] in our_tasks}
    by_hours = {key: scores.band(curves, by_hours=True) for key, curves in ours.items()}
    end = scores.at_end(ours)
    measures = [*(scores.at_frames(everyone, frames) for frames in _BUDGETS), scores.mean_up_to(ours, _BUDGETS[0]), end]
    aggregates = [found for measure in measures if (found := scores.aggregate(measure, our_methods))]
    per_task = [measure.table() for measure in measures if measure.scores]
    unreached = [
        markup.element("p", f"{measure.title}: no run has got this far.") for measure in measures if not measure.scores
    ]
    styles = {method: style.line(index) for index, method in enumerate(dict.fromkeys(method for method, _ in everyone))}
    for method in styles.keys() - set(our_methods):
        styles[method] |= {"linewidth": 0.8, "markersize": 2.5, "zorder": 1.9}

    parts = [markup.element("p", text) for text in (f"{len(our_curves)} runs. Frames count the action repeat.", *notes)]
    with style.applied():
        parts.append(
            markup.section(
                "Return against frames", _CURVES, embed("curves_frames", figures.curves(by_frames, styles, "frames"))
            )
        )
        how = "Time spent in each run, evaluations included. It depends on the machine and on what else ran there."
        parts.append(
            markup.section(
                "Return against hours", how, embed("curves_hours", figures.curves(by_hours, styles, "hours"))
            )
        )
        parts.append(markup.section("Scores by task", "", *(table.html() for table in per_task), *unreached))
        if differences := methods.differences(our_curves):
            parts.append(markup.section("Methods", "", *(table.html() for table in differences)))
        parts.append(markup.section("Across tasks", _ACROSS))
        for aggregate in aggregates:
            parts.append(embed(f"across_tasks_{aggregate.measure.name}", figures.across_tasks(aggregate, styles)))
            parts += [table.html() for table in aggregate.tables()]
        for setting, lines in scores.sensitivities(ours, end).items():
            picture = embed(naming.folder_name(["grid", setting]), figures.sensitivity(setting, lines, end.title))
            parts.append(
                markup.section(
                    f"Return against {setting}", "Each run's last evaluation: mean and 95% interval.", picture
                )
            )

    all_tables = [*per_task, *(table for aggregate in aggregates for table in aggregate.tables()), *differences]
    score_rows = [
        (c.method, c.task, c.seed, *point) for c in our_curves for point in zip(c.frames.tolist(), c.returns.tolist())
    ]
    band_rows = [
        (*key, int(frames), *("" if number != number else round(number, 4) for number in numbers), seeds)
        for key, band in by_frames.items()
        for frames, seeds, *numbers in zip(band.x, band.seeds, *band.estimate)
    ]
    files = {
        "scores.csv": tables.format_rows([SCORE_COLUMNS, *score_rows]),
        "curves.csv": tables.format_rows([("method", "task", "frames", "return", "low", "high", "seeds"), *band_rows]),
        "tables.md": "\n".join(
            [*(table.markdown() for table in all_tables), *(f"- {markup.markdown(n)}" for n in notes)]
        ),
        "tables.tex": "\n".join(table.latex() for table in all_tables),
        "index.html": markup.page("pisac report", parts),
    }
    contents |= {name: text.encode() for name, text in files.items()}
    _OUTPUT.write(out, contents, [baselines] if baselines else [])
    return out / "index.html"
