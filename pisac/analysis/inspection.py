"""`pisac inspect`: one page on what a run's encoder has learned."""

import collections
import contextlib
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from pisac.analysis import plots, probes
from pisac.analysis.stored import StoredRun, open_run, use_threads_of
from pisac.core import seeds
from pisac.errors import as_bad_input
from pisac.report import markup, style
from pisac.storage import files, ledger, results, tables
from pisac.training import build

_OUTPUT = ledger.Output("inspect", "index.html", b"<h2>Likeliest futures</h2>")
_SLIDER_STOPS = 12
_CANDIDATES = 128
_SALIENCY_IMAGES = 6
_SLIDER = """<p><input type="range" min="0" max="{last}" value="{last}" aria-label="gradient step" style="width: 24em"
oninput="document.querySelectorAll('.stop').forEach((stop, index) => stop.hidden = index != this.value)"></p>"""
_HOW_TO_READ = {
    "Image summaries": "Drag the slider through training. A bright diagonal in the similarity matrix means that "
    "each past picks out its own future.",
    "Evaluation video": "The first episode of the evaluation nearest before this snapshot, as the agent sees it.",
    "Information plane": "Up is more of the future predicted, and left is less of the past kept beyond that. "
    "The estimate cannot pass log B.",
    "Linear probes": "How much of the simulator's state and of the reward a linear map reads from the frozen feature. "
    "1 is all of it, and 0 or less is no better than the mean. The grey bars are the same network before training.",
    "Likeliest futures": "Each row is a past, and the futures that CEB ranks highest for it. The true one is framed. "
    "After training, the wrong ones should look like it.",
    "Saliency": "Bright spots move the feature most when they are blurred. A trained encoder should care about "
    "the parts that matter to the task, and about little else. Each map has its own scale.",
    "Feature map": "Each dot is an observation. A useful feature sorts them by reward. An effective rank that falls "
    "towards 1 means that the features have collapsed.",
}


def _picture(figure: Figure, description: str) -> str:
    return markup.image(style.encode(figure), description)


def _image_slider(run: StoredRun, last_step: int) -> str:
    by_step = collections.defaultdict(list)
    for path in sorted(run.folder.images.glob("[0-9]*_*.png")):
        number, _, name = path.stem.partition("_")
        if number.isdecimal() and int(number) <= last_step:
            by_step[int(number)].append((name, path))
    if not by_step:
        return markup.element("p", "This run has no image summaries up to this snapshot.")
    steps = np.array(sorted(by_step))[np.unique(np.linspace(0, len(by_step) - 1, _SLIDER_STOPS).round().astype(int))]
    stops = []
    for step in steps:
        gallery = "".join(
            f"<figure>{markup.image(path.read_bytes(), name)}{markup.element('figcaption', name)}</figure>"
            for name, path in by_step[step]
        )
        hidden = " hidden" * int(step != steps[-1])
        stops.append(
            f'<div class="stop"{hidden}><p><b>Gradient step {step:,}</b></p><div class="gallery">{gallery}</div></div>'
        )
    return _SLIDER.format(last=len(steps) - 1) + "".join(stops)


def _video(run: StoredRun, frames: int) -> str:
    videos = [path for numbers, path in files.numbered(run.folder.videos, "*.gif").items() if numbers[0] <= frames]
    return (
        markup.image(videos[-1].read_bytes(), "an evaluation episode", "gif")
        if videos
        else markup.element("p", "There is none yet.")
    )


def _futures(run: StoredRun, rollouts: probes.Rollouts, encode: probes.Encode) -> str:
    ceb, row = run.model.learner.objectives.get("CEB"), run.model.row
    steps = np.arange(rollouts.replay.steps)
    whole = steps[rollouts.replay.window(steps, row.steps).length >= row.whole_steps]
    if ceb is None or len(whole) < 2:
        return markup.element("p", "This needs CEB, and episodes that are long enough for it.")
    chosen = seeds.generator(run.settings.seed, "inspected rows").permutation(whole)[:_CANDIDATES]
    batch = row.gather(rollouts.replay, chosen)
    ranking = probes.future_ranking(ceb, encode(batch.views["x0"]), batch)
    newest = (images[..., -run.settings.frame_shape[2] :] for images in (batch.views["x0"], ceb.future(batch)))
    first = np.mean(ranking[:, 0] == np.arange(len(chosen)))
    summary = f"The true future comes first for {first:.0%} of {len(chosen)} pasts. Chance is {1 / len(chosen):.0%}."
    return markup.element("p", summary) + _picture(plots.futures(next(newest), next(newest), ranking), "ranked futures")


def write(root: Path, out: Path, snapshot: int | None) -> Path:
    """Writes the page and probes.csv, and returns the page's path."""
    use_threads_of(root)
    with open_run(root, with_ceb=True) as run, style.applied():
        run.require_policy()
        run.require_encoder()
        s = run.settings
        frames = run.load(snapshot)
        with as_bad_input():
            environment = build.environment(s)
        with contextlib.closing(environment):
            rollouts = probes.roll_out(environment, run.model.policy, s.seed, s.frame_stack)
        # A snapshot has no target encoder, so that one is still the copy of the forward encoder as it started.
        learner = run.model.learner
        encoders = {
            "trained": probes.encoding(learner.forward_encoder),
            "untrained": probes.encoding(learner.target_encoder),
        }
        features = {name: probes.features_of(encode, rollouts) for name, encode in encoders.items()}
        scores = {
            name: {
                target: probes.linear_probe(values, truth, rollouts.held_out)
                for target, truth in rollouts.targets.items()
            }
            for name, values in features.items()
        }
        shown = rollouts.observations(
            seeds.generator(s.seed, "saliency").choice(rollouts.replay.steps, _SALIENCY_IMAGES)
        )
        heat = {
            name: [probes.saliency(encode, observation) for observation in shown] for name, encode in encoders.items()
        }
        whole_log = results.load_results(root).train
        log = {name: column[whole_log["frames"] <= frames] for name, column in whole_log.items()}
        updates = run.updates_at(frames)
        content = {
            "Image summaries": _image_slider(run, updates),
            "Evaluation video": _video(run, frames),
            "Information plane": _picture(plots.information_plane(log, s.batch_size), "the information plane")
            if np.isfinite(log.get("CEB/Iyz", [])).any()
            else markup.element("p", "This run has logged no CEB update."),
            "Linear probes": _picture(plots.probe_bars(scores), "probe scores"),
            "Likeliest futures": _futures(run, rollouts, encoders["trained"]),
            "Saliency": _picture(plots.saliency(shown[..., -s.frame_shape[2] :], heat), "saliency maps"),
            "Feature map": _picture(plots.feature_maps(features, rollouts.targets["reward"][:, 0]), "feature maps"),
        }
        if np.isfinite(log.get("Encoder/effective_rank", [])).any():
            content["Feature map"] += _picture(plots.rank_over_training(log), "effective rank over training")
    about = (
        f"{run.folder.root.resolve().name}, seed {s.seed}, after {updates:,} updates. The measurements use "
        f"{rollouts.replay.steps:,} fresh agent steps, half from the policy and half from random actions."
    )
    sections = [markup.section(title, _HOW_TO_READ[title], html) for title, html in content.items()]
    rows = [
        (target, *("" if np.isnan(by[target]) else round(by[target], 4) for by in scores.values()))
        for target in rollouts.targets
    ]
    texts = {
        "probes.csv": tables.format_rows([("target", "trained_r2", "untrained_r2"), *rows]),
        "index.html": markup.page(f"{s.task} at {frames:,} frames", [markup.element("p", about), *sections]),
    }
    _OUTPUT.write(out, {name: text.encode() for name, text in texts.items()})
    return out / "index.html"
