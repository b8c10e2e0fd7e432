"""`pisac eval`."""

import contextlib
import dataclasses
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from pisac import naming
from pisac.analysis.stored import StoredRun, open_run, use_threads_of
from pisac.envs.pixels import VIDEO_SIZE
from pisac.errors import InputError, as_bad_input
from pisac.storage import files, logs, media, snapshots, tables
from pisac.training import build
from pisac.training.evaluate import Evaluation, Evaluator

_POLL_SECONDS = 1.0
_VIDEO_MARK = b"Filmed by pisac eval"  # A lone file has no ledger, so it says itself whose it is.
_COLUMNS = ("frames", "episode", "return")


@contextlib.contextmanager
def _player(
    run: StoredRun, episodes: int | None, seed: int | None, distractor: Any
) -> Iterator[Callable[..., Evaluation]]:
    """Gives a function that evaluates the loaded weights as the run would at that many frames, and prints it."""
    run.require_policy()
    if distractor:
        run.require_encoder()
    s = dataclasses.replace(run.settings, distractor=distractor or run.settings.distractor)

    def make_environment() -> Any:
        with as_bad_input():
            return build.environment(s)

    evaluator = Evaluator(make_environment, run.model.policy, s.greedy_eval_policy)

    def play(frames: int, **options: Any) -> Evaluation:
        result = evaluator.run(s.seed if seed is None else seed, frames, episodes or s.num_eval_episodes, **options)
        metrics = result.metrics()
        spread = f"standard deviation of {len(result.returns)} episodes"
        spread += f", from {min(result.returns):.1f} to {max(result.returns):.1f}"
        mean, deviation = metrics["AverageReturn"], metrics["ReturnStddev"]
        print(f"{frames:,} frames: return {mean:.3f} ± {deviation:.3f} ({spread})", flush=True)
        return result

    with contextlib.closing(evaluator):
        yield play


def once(
    root: Path, snapshot: int | None, episodes: int | None, seed: int | None, distractor: str | None, video: Path | None
) -> None:
    if video and os.path.lexists(video) and not (video.is_file() and _VIDEO_MARK in video.read_bytes()[:2000]):
        raise InputError(f"{video} was not written by `pisac eval`. Move it, or give --video another name.")
    use_threads_of(root)
    with open_run(root) as run, _player(run, episodes, seed, distractor) as play:
        frames = run.load(snapshot)
        if video is None:
            play(frames)
            return
        files.make_output_folder(video.parent)
        images = play(frames, film=lambda environment: environment.render(size=(VIDEO_SIZE, VIDEO_SIZE))).video
        files.write_bytes(video, media.gif(images, _VIDEO_MARK))
        print(f"Video: {video}")


def watch(root: Path, episodes: int | None, seed: int | None, distractor: str | None) -> None:
    """Each choice of options has a CSV of its own, so that none mixes two kinds of evaluation."""
    options = [distractor, None if seed is None else f"seed{seed}", f"episodes{episodes}" if episodes else None]
    use_threads_of(root)
    with open_run(root) as run, _player(run, episodes, seed, distractor) as play:
        path = run.folder.root / (naming.folder_name(["watch", *filter(None, options)]) + ".csv")
        rows: list[tuple[int, int, float]] = []
        if path.exists():
            columns, stored = logs.read_rows(path)
            if columns != list(_COLUMNS) or any(len(row) < len(columns) for row in stored):
                raise InputError(f"{path} is not as `pisac eval --watch` wrote it. Move it out of the way.")
            rows = [(int(row["frames"]), int(row["episode"]), row["return"]) for row in stored]
        print(f"Writing {path}", flush=True)
        while True:
            # Asked first, so that a snapshot written just before the end is not missed.
            training = run.folder.is_locked()
            for frames in sorted(set(snapshots.available(run.folder)) - {row[0] for row in rows}):
                rows += [(frames, *episode) for episode in enumerate(play(run.load(frames)).returns)]
                files.write_text(path, tables.format_rows([_COLUMNS, *sorted(rows)]))
            if not training:
                status = run.folder.read_record()["status"]
                print(
                    f"The run is {'stopped' if status == 'running' else status}, and all its snapshots are evaluated."
                )
                return
            time.sleep(_POLL_SECONDS)
