"""`pisac eval`."""

import contextlib
import dataclasses
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from pisac import naming
from pisac.analysis.stored import StoredRun, open_run
from pisac.envs.pixels import VIDEO_SIZE
from pisac.errors import as_bad_input
from pisac.storage import media, run_dir, snapshots, tables
from pisac.training import build
from pisac.training.evaluate import Evaluation, Evaluator

_POLL_SECONDS = 1.0
_COLUMNS = ("frames", "episode", "return")


@contextlib.contextmanager
def _player(
    run: StoredRun, episodes: int | None, seed: int | None, distractor: Any
) -> Iterator[Callable[..., Evaluation]]:
    """Gives a function that evaluates the loaded weights as the run would at that many frames, and prints it."""
    run.require_policy()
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
    with open_run(root) as run, _player(run, episodes, seed, distractor) as play:
        frames = run.load(snapshot)
        if video is None:
            play(frames)
            return
        run_dir.make_output_folder(video.parent)
        media.write_gif(
            video, play(frames, film=lambda environment: environment.render(size=(VIDEO_SIZE, VIDEO_SIZE))).video
        )
        print(f"Video: {video}")


def watch(root: Path, episodes: int | None, seed: int | None, distractor: str | None) -> None:
    """Each choice of options has a CSV of its own, so that none mixes two kinds of evaluation."""
    options = [distractor, None if seed is None else f"seed{seed}", f"episodes{episodes}" if episodes else None]
    with open_run(root) as run, _player(run, episodes, seed, distractor) as play:
        path = run.folder.root / (naming.folder_name(["watch", *filter(None, options)]) + ".csv")
        rows: list[tuple[int, int, float]] = []
        if path.exists():
            table = tables.Table(path, _COLUMNS)
            rows = [(int(f), int(e), r) for f, e, r in zip(*map(table.numbers, _COLUMNS))]
        print(f"Writing {path}", flush=True)
        while True:
            # Asked first, so that a snapshot written just before the end is not missed.
            training = run.folder.is_locked()
            for frames in sorted(set(snapshots.available(run.folder)) - {row[0] for row in rows}):
                rows += [(frames, *episode) for episode in enumerate(play(run.load(frames)).returns)]
                run_dir.write_text(path, tables.format_rows([_COLUMNS, *sorted(rows)]))
            if not training:
                status = run.folder.read_record()["status"]
                print(
                    f"The run is {'stopped' if status == 'running' else status}, and all its snapshots are evaluated."
                )
                return
            time.sleep(_POLL_SECONDS)
