"""`pisac inspect`: one page on what a run's encoder has learned, or several runs' side by side."""

import collections
import contextlib
import functools
import os
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from pisac import naming, seeds
from pisac.analysis import plots, probes
from pisac.analysis.conditions import Condition, check_has_policy
from pisac.analysis.stored import StoredRun, open_run
from pisac.data.batch import Batch
from pisac.data.replay import Replay
from pisac.errors import InputError, warn
from pisac.report import markup, style
from pisac.storage import files, ledger, measurements, results, tables
from pisac.storage.measurements import Measurement
from pisac.storage.run_dir import RunDir
from pisac.summaries import pictures
from pisac.summaries.progress import Display

_MOST_RUNS = 60
_SLIDER_STOPS = 12
_CANDIDATES = 128
_SALIENCY_IMAGES = 6
_SLIDER = """<p><input type="range" min="0" max="{last}" value="{last}" aria-label="moment" style="width: 24em"
oninput="this.closest('.run').querySelectorAll('.stop').forEach((stop, n) => stop.hidden = n != this.value)"></p>"""
_HOW_TO_READ = {
    "Return": "The mean of each evaluation's episodes, and their range. The line marks the snapshot on this page.",
    "Evaluation video": "The first episode of the evaluation nearest before this snapshot, as the agent sees it.",
    "Information plane": "Up is more of the future predicted, and left is less of the past kept beyond that. "
    "The estimate cannot pass log B.",
    "Linear probes": "How much of each number in the simulator's state, and of the reward, a linear map reads from the "
    "frozen feature. 1 is all of it, and 0 or less is no better than the mean. Grey is the untrained network.",
    "Likeliest futures": "Each row is a past, and the futures that CEB ranks highest for it. The true one is framed. "
    "After training, the wrong ones should look like it.",
    "Saliency": "Bright spots move the feature most when they are blurred. A trained encoder should care about "
    "the parts that matter to the task, and about little else. Each map has its own scale.",
    "Feature map": "Each dot is an observation. A useful feature sorts them by reward. An effective rank that falls "
    "towards 1 means that the features have collapsed.",
    "Image summaries": "Drag the slider through training.",
}


class _Findings:
    """One run's share of the page: HTML by section, and files by name."""

    def __init__(
        self, run: StoredRun, snapshot: int | None, condition: str, stops: int, show: Callable[[str], None]
    ) -> None:
        s, learner = run.settings, run.model.learner
        self._run, self.frames = run, run.load(snapshot)
        self.sections: dict[str, str] = collections.defaultdict(str)
        self.files: dict[str, bytes] = {}
        with contextlib.closing(run.environment()) as environment:
            replay, targets, held_out = probes.roll_out(
                environment, run.model, s, lambda n, of: show(f"episode {n} of {of}")
            )
        show("measuring")
        # A snapshot has no target encoder, so that one is still the copy of the forward encoder as it started.
        encoders = {
            "trained": probes.encoding(learner.forward_encoder),
            "untrained": probes.encoding(learner.target_encoder),
        }
        features = {name: probes.features_of(encode, replay, s.frame_stack) for name, encode in encoders.items()}
        scores = {name: probes.probe_all(values, targets, held_out) for name, values in features.items()}
        options = {"weights": measurements.weights_hash(run.folder, self.frames)}
        root = str(run.folder.root.resolve())
        self.probes = Measurement("probes", root, condition, self.frames, options, scores["trained"])
        shown_steps = seeds.generator(s.seed, "saliency").choice(replay.steps, _SALIENCY_IMAGES)
        shown = probes.observations(replay, shown_steps, s.frame_stack)
        heat = {
            name: [probes.saliency(encode, observation) for observation in shown] for name, encode in encoders.items()
        }
        show("drawing")
        self._add_logs()
        self._add_video()
        self._add_probes(scores)
        self._add_futures(replay, encoders["trained"])
        self._figure("Saliency", "saliency", plots.saliency(shown[..., -s.frame_shape[2] :], heat))
        self._figure("Feature map", "feature_map", plots.feature_maps(features, targets["reward"][:, 0]))
        self._add_slider(stops)
        self.title = f"{s.task} at {self.frames:,} {results.unit(run.record)}"
        self.about = (
            f"{run.folder.root.resolve().name}, seed {s.seed}, after {0 if s.episodes else self.frames:,} frames and "
            f"{run.updates_at(self.frames):,} updates. The measurements use {replay.steps:,} fresh agent "
            f"steps with the distractor '{condition}', half from the policy and half from random actions."
        )

    def _figure(self, section: str, name: str, figure: Figure) -> None:
        self.files |= {f"{name}.{kind}": style.encode(figure, kind) for kind in ("png", "pdf")}
        self.sections[section] += markup.image(self.files[f"{name}.png"], name.replace("_", " "))

    def _say(self, section: str, text: str) -> None:
        self.sections[section] += markup.element("p", text)

    def _add_logs(self) -> None:
        logged = results.load_results(self._run.folder.root)
        axis, unit = results.axis(logged.record), results.unit(logged.record)
        train, evaluated = (table | {"frames": table[axis]} for table in (logged.train, logged.eval))
        log = {name: column[train["frames"] <= self.frames] for name, column in train.items()}
        if logged.final_return is None:
            self._say("Return", "There is no evaluation yet.")
        else:
            self._figure("Return", "return", plots.returns(evaluated, self.frames, unit))
        if np.isfinite(log.get("CEB/Iyz", [])).any():
            self._figure(
                "Information plane",
                "information_plane",
                plots.information_plane(log, self._run.settings.batch_size, unit),
            )
        else:
            self._say("Information plane", "This run has logged no CEB update.")
        if np.isfinite(log.get("Encoder/effective_rank", [])).any():
            self._figure("Feature map", "effective_rank", plots.rank_over_training(log, unit))

    def _add_video(self) -> None:
        numbered = files.numbered(self._run.folder.videos, "*.gif")
        videos = [path for numbers, path in numbered.items() if numbers[0] <= self.frames]
        if videos:
            self.sections["Evaluation video"] = markup.image(videos[-1].read_bytes(), "an evaluation episode", "gif")
        else:
            self._say("Evaluation video", "There is none yet.")

    def _add_probes(self, scores: dict[str, dict[str, list[float]]]) -> None:
        by_target = {name: {t: probes.mean_score(each) for t, each in found.items()} for name, found in scores.items()}
        by_dimension = {
            name: {f"{t}[{i}]" if len(each) > 1 else t: r2 for t, each in found.items() for i, r2 in enumerate(each)}
            for name, found in scores.items()
        }
        self._figure("Linear probes", "probes", plots.probe_bars(by_dimension))
        for file, table in (("probes.csv", by_target), ("probes_by_dimension.csv", by_dimension)):
            rows = [
                (t, *("" if np.isnan(by[t]) else round(by[t], 4) for by in table.values())) for t in table["trained"]
            ]
            self.files[file] = tables.format_rows([("target", "trained_r2", "untrained_r2"), *rows]).encode()

    def _add_futures(self, replay: Replay, encode: probes.Encode) -> None:
        run, learner = self._run, self._run.model.learner
        ceb = learner.objectives.get("CEB")
        whole = np.flatnonzero(replay.inside(np.arange(replay.steps), learner.whole_steps)[:, -1])
        if ceb is None or len(whole) < 2:
            self._say("Likeliest futures", "This needs CEB, and episodes that are long enough for it.")
            return
        chosen = seeds.generator(run.settings.seed, "inspected rows").permutation(whole)[:_CANDIDATES]
        batch = Batch(learner.row, **learner.row.gather(replay, chosen))
        ranking = probes.future_ranking(ceb, encode(batch.views["x0"]), batch)
        pasts, futures = (
            images[..., -run.settings.frame_shape[2] :] for images in (batch.views["x0"], ceb.future(batch))
        )
        first = np.mean(ranking[:, 0] == np.arange(len(chosen)))
        chance = f"Chance is {1 / len(chosen):.0%}."
        self._say("Likeliest futures", f"The true future comes first for {first:.0%} of {len(chosen)} pasts. {chance}")
        self._figure("Likeliest futures", "futures", plots.futures(pasts, futures, ranking))

    def _add_slider(self, stops: int) -> None:
        run, by_moment = self._run, collections.defaultdict(list)
        for path in sorted(run.folder.images.glob("[0-9]*_*.png")):
            # A name has the frames and the update, or the update alone.
            if (numbers := files.numbers_in(path)) and numbers[-1] <= run.updates_at(self.frames):
                by_moment[numbers[-1], numbers[0] if len(numbers) > 1 else run.frames_at(numbers[-1])].append(path)
        if not by_moment:
            self._say("Image summaries", "This run has no image summaries up to this snapshot.")
            return
        in_order = sorted(by_moment)
        evenly_spaced = np.unique(np.linspace(0, len(in_order) - 1, stops).round().astype(int))
        moments = [in_order[index] for index in evenly_spaced]
        html = _SLIDER.format(last=len(moments) - 1)
        for moment in moments:
            gallery = ""
            for path in sorted(by_moment[moment], key=lambda path: "overview" not in path.name):
                title, description = pictures.caption(path.stem.partition("_")[2])
                caption = (
                    f"<figcaption>{markup.element('b', f'{title}.')} {markup.element('span', description)}</figcaption>"
                )
                gallery += f"<figure>{markup.image(path.read_bytes(), title)}{caption}</figure>"
            updates, frames = moment
            heading = f"<b>{frames:,} frames</b>, update {updates:,}" if frames else f"<b>Update {updates:,}</b>"
            hidden = "" if moment == moments[-1] else " hidden"
            html += f'<div class="stop"{hidden}><p>{heading}</p><div class="gallery">{gallery}</div></div>'
        self.sections["Image summaries"] = html


def write(roots: Sequence[Path], out: Path, snapshot: int | None, condition: Condition, trust: bool = False) -> Path:
    """Writes the page, its figures and the probes, and returns the page's path."""
    if len(roots) > _MOST_RUNS:
        raise InputError(f"These are {len(roots)} runs, and one page holds {_MOST_RUNS}. Name fewer.")
    ledger.check_output("inspect", out, ["index.html"])
    found, stops = {}, max(2, _SLIDER_STOPS // len(roots))
    with Display("runs", len(roots)) as display, style.applied():
        for done, root in enumerate(roots):
            check_has_policy(RunDir(root))
            with open_run(root, condition.config(), with_ceb=True, trust=trust) as run:
                if run.settings.inputs == "state":
                    if len(roots) == 1:
                        raise InputError(f"{root} has inputs='state', and so no images to inspect.")
                    warn(f"{root} has inputs='state', and so no images. It is left out.")
                    continue
                name = root.resolve().name
                name = f"{name}_{done}" if name in found else name
                found[name] = _Findings(
                    run, snapshot, condition.name(run.folder), stops, functools.partial(display.show, done, None)
                )
    several, contents = len(roots) > 1, dict[str, bytes]()
    for name, each in found.items():
        contents |= {
            f"{naming.folder_name([name])}/{file}" if several else file: data for file, data in each.files.items()
        }
    parts = [markup.element("p", each.about) for each in found.values()]
    for title, how_to_read in _HOW_TO_READ.items():
        columns = [
            f'<div class="run">{markup.element("h3", name if several else "")}{each.sections[title]}</div>'
            for name, each in found.items()
        ]
        parts.append(
            markup.section(title, how_to_read, f'<div class="{"runs" if several else ""}">', *columns, "</div>")
        )
    heading = f"{len(found)} runs" if several else next(iter(found.values())).title
    ledger.write_output("inspect", out, contents | {"index.html": markup.page(heading, parts).encode()})
    for each in found.values():
        if os.access(each.probes.run, os.W_OK):
            each.probes.keep(None)  # For `pisac report`.
    return out / "index.html"
