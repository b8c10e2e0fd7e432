"""`pisac eval` of one run."""

import contextlib
import dataclasses
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from pisac import naming
from pisac.analysis.conditions import Condition, Request, describe
from pisac.analysis.stored import StoredRun, open_run
from pisac.envs.pixels import VIDEO_SIZE
from pisac.errors import InputError, warn
from pisac.storage import files, logs, media, snapshots, tables
from pisac.storage.run_dir import RunDir
from pisac.summaries.progress import Display
from pisac.training import evaluate

_POLL_SECONDS = 1.0
_VIDEO_MARK = b"Filmed by pisac eval"  # A lone file has no ledger, so it says itself whose it is.
_COLUMNS = ("frames", "episode", "return")


@contextlib.contextmanager
def _player(
    folder: RunDir, request: Request, condition: Condition
) -> Iterator[tuple[StoredRun, Callable[..., tuple[dict[str, list[float]], list]]]]:
    """Gives the run, and a function that evaluates its loaded weights as the run would at that many frames.

    That returns each episode's totals by name, and a video.
    """
    with open_run(folder.root, condition.config(), trust=request.trust) as run, contextlib.ExitStack() as resources:
        asked = {"num_eval_episodes": request.episodes, "random_seed": request.seed}
        changes: dict[str, Any] = {name: value for name, value in asked.items() if value is not None}
        s = dataclasses.replace(run.settings, **changes)
        pool = evaluate.pool(run.environment, resources)

        def play(frames: int, **options: Any) -> tuple[dict[str, list[float]], list]:
            with Display("episodes", s.num_eval_episodes) as display:
                played, video = evaluate.play(
                    pool, run.model.policy, s, frames, lambda done: display.show(done, None, "evaluating"), **options
                )
            names = [name for name in ("return", *logs.OUTCOMES) if any(name in totals for totals in played)]
            values = {name: [totals.get(name, 0.0) for totals in played] for name in names}
            print(describe(folder, frames, values, condition), flush=True)
            return values, video

        yield run, play


def once(folder: RunDir, request: Request, condition: Condition, video: Path | None) -> None:
    """Evaluates one snapshot, and keeps the result."""
    if video and os.path.lexists(video) and not (video.is_file() and _VIDEO_MARK in video.read_bytes()[:2000]):
        raise InputError(f"{video} was not written by `pisac eval`. Move it, or give --video another name.")
    measurement = request.measurement(folder, condition)
    with _player(folder, request, condition) as (run, play):
        frames = run.load(measurement.frames if measurement else request.snapshot)
        if video:
            files.make_output_folder(video.parent)
            values, images = play(frames, film=lambda environment: environment.render(size=(VIDEO_SIZE, VIDEO_SIZE)))
            files.write_bytes(video, media.gif(images, _VIDEO_MARK))
            print(f"Video: {video}")
        else:
            values, _ = play(frames)
    if not measurement:
        warn("The run has no snapshot yet, so this result is not kept.")
    elif request.out is None and not os.access(folder.root, os.W_OK):
        warn(f"{folder.root} cannot be written, so this result is not kept. --out keeps it elsewhere.")
    else:
        dataclasses.replace(measurement, values=values).keep(request.out)


def watch(folder: RunDir, request: Request, condition: Condition) -> None:
    """Evaluates each snapshot as it appears. Each choice of options has a CSV of its own, so that none are mixed."""
    options = [condition.name(folder)] if condition != Condition() else []
    for name, value in (("seed", request.seed), ("episodes", request.episodes)):
        if value is not None:
            options.append(f"{name}{value}")
    path = folder.root / (naming.folder_name(["watch", *options]) + ".csv")
    columns, rows = logs.read_rows(path) if path.exists() else (list(_COLUMNS), [])
    if set(columns) - set(logs.OUTCOMES) != set(_COLUMNS) or any(set(_COLUMNS) - row.keys() for row in rows):
        raise InputError(f"{path} is not as `pisac eval --watch` wrote it. Move it out of the way.")
    with _player(folder, request, condition) as (run, play):
        print(f"Writing {path}", flush=True)
        while True:
            # Asked first, so that a snapshot written just before the end is not missed.
            training = folder.is_locked()
            for frames in sorted(set(snapshots.available(folder)) - {int(row["frames"]) for row in rows}):
                values, _ = play(run.load(frames))
                for episode, totals in enumerate(zip(*values.values())):
                    rows.append({"frames": frames, "episode": episode, **dict(zip(values, totals))})
                rows.sort(key=lambda row: row["frames"])
                columns += [name for name in values if name not in columns]
                lines = [[row.get(name, "") for name in columns] for row in rows]
                files.write_text(path, tables.format_rows([columns, *lines]))
            if not training:
                status = folder.read_record()["status"]
                print(
                    f"The run is {'stopped' if status == 'running' else status}, and all its snapshots are evaluated."
                )
                return
            time.sleep(_POLL_SECONDS)
