"""Everything that a run reports: CSV rows, TensorBoard, pictures and videos."""

import collections
import time
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from pisac.core.types import Position
from pisac.errors import InputError
from pisac.hooks import Hook
from pisac.storage import files, logs, media
from pisac.storage.logs import COUNTERS, TRAIN_COLUMNS
from pisac.storage.run_dir import RunDir
from pisac.summaries.board import Board
from pisac.summaries.pictures import file_name
from pisac.summaries.sheet import Picture

_RECENT_EPISODES = 10
_AVERAGES = {"return": "AverageReturn", "length": "AverageEpisodeLength", "success": "Success", "cost": "Cost"}
# Signs of trouble, which are left out while they are 0.
_ONLY_IF_SEEN = ("Objectives/skipped", "Train/PhysicsFaults")


def check_tags(tags: Iterable[str]) -> None:
    for tag in tags:
        own = tag in (*TRAIN_COLUMNS, "frames_per_second", *_ONLY_IF_SEEN) or str(tag).startswith(("Train/", "Eval/"))
        if own or not isinstance(tag, str) or not tag.isprintable() or not tag:
            reason = "the run logs its own numbers under that name" if own else "a tag must be one line of text"
            raise InputError(f"A metric cannot be named {tag!r}: {reason}. Rename it.")


def effective_rank(features: np.ndarray) -> float:
    """How many directions features [N, F] spread over: exp of the entropy of their singular values.

    From Roy and Vetterli (2007). It is 0 when all rows are equal.
    """
    centred = features.astype(np.float64) - features.mean(axis=0, dtype=np.float64)
    gram = centred.T @ centred if centred.shape[1] <= max(len(centred), 256) else centred @ centred.T
    singular = np.sqrt(np.clip(np.linalg.eigvalsh(gram), 0, None))
    shares = singular[singular > 1e-9] / max(singular.sum(), 1e-9)
    return float(np.exp(-np.sum(shares * np.log(shares)))) if len(shares) else 0.0


def averages(episodes: Collection[dict[str, float]]) -> dict[str, float]:
    """The means of episodes' totals, by their metrics' names. A total that only some episodes have is 0 in the rest."""
    return {
        metric: float(np.mean([totals.get(name, 0.0) for totals in episodes]))
        for name, metric in _AVERAGES.items()
        if any(name in totals for totals in episodes)
    }


def _worth_logging(metrics: dict[str, float]) -> dict[str, float]:
    return {tag: value for tag, value in metrics.items() if value or tag not in _ONLY_IF_SEEN}


def _means(sums: dict[str, list[float]]) -> dict[str, float]:
    """Each tag's mean, from its [total, count]."""
    return _worth_logging({tag: total / count for tag, (total, count) in sums.items()})


class Recorder:
    """Writes all outputs of a run. Making one only checks the logs; `open` cuts each output back to `state`."""

    def __init__(self, folder: RunDir, position: Position, action_repeat: int, state: dict[str, Any]) -> None:
        self._folder, self._position, self._action_repeat, self._saved = folder, position, action_repeat, state
        self._train, self._eval = logs.of_run(folder, state, self.frames)
        self._for_csv, self._for_board = state.get("csv_means", {}), state.get("board_means", {})  # For `_means`.
        self._recent = collections.deque(state.get("recent_episodes", []), _RECENT_EPISODES)
        self._last_log = state.get("last_log", [0, 0.0])
        self.eval_return: float | None = state.get("eval_return")
        self.event_files = list(state.get("board", {}).get("sizes", ()))
        self.pretraining = False

    def open(self, flush_seconds: float, config_text: str, labels: dict[str, Any], trackers: dict[str, Hook]) -> None:
        self._started = time.monotonic() - self._saved.get("seconds", 0.0)
        self._train.open()
        self._eval.open()
        folder = self._folder
        latest = {folder.images: self._position.gradient_steps, folder.videos: self.step, folder.snapshots: self.step}
        for path in folder.ledger.paths():
            if path.parent in latest and files.numbers_in(path)[-1] > latest[path.parent]:
                folder.ledger.delete(path)
        self.board = Board(folder, flush_seconds, self._saved.get("board"), trackers)
        self.board.write_labels(labels)
        self.board.write("text", "gin/config", "".join(f"    {line}\n" for line in config_text.splitlines()), 0)

    def state(self) -> dict[str, Any]:
        return {
            "seconds": self.seconds,
            "train_rows": self._train.rows,
            "eval_rows": self._eval.rows,
            "train_checksum": self._train.checksum,
            "eval_checksum": self._eval.checksum,
            "csv_means": self._for_csv,
            "board_means": self._for_board,
            "recent_episodes": list(self._recent),
            "last_log": self._last_log,
            "eval_return": self.eval_return,
            "board": self.board.state(),
        }

    @property
    def frames(self) -> int:
        return self._position.agent_steps * self._action_repeat

    @property
    def step(self) -> int:
        """The frames, or the updates in a run in which no frames pass."""
        return self.frames or self._position.gradient_steps

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    @property
    def train_return(self) -> float | None:
        return self._recent[-1]["return"] if self._recent else None

    def add_update(self, metrics: dict[str, float]) -> None:
        for sums in (self._for_csv, self._for_board):
            for tag, value in metrics.items():
                total, count = sums.get(tag, (0.0, 0))
                sums[tag] = [total + value, count + 1]

    def add_episode(self, totals: dict[str, float]) -> None:
        self._recent.append(totals)

    def summarize(self, histograms: dict[str, Any], reset: bool = True) -> None:
        """Writes the updates' means since the last time to TensorBoard."""
        for tag, value in _means(self._for_board).items():
            self._write_of_update("scalar", tag, value)
        if reset:
            self._for_board = {}
        for tag, values in histograms.items():
            self._write_of_update("histogram", tag, np.asarray(values))

    def pictures(self, pictures: dict[str, Picture], frames: int) -> None:
        updates, taken = self._position.gradient_steps, set()
        moment = f"{frames:,} frames, update {updates:,}" if frames else f"update {updates:,}"
        for tag, picture in pictures.items():
            name = file_name(tag)
            while name.lower() in taken:
                name += "_"
            taken.add(name.lower())
            path, data = self._folder.images / f"{frames:09d}-{updates:09d}_{name}.png", media.png(picture.draw(moment))
            files.write_bytes(self._folder.claim(path), data)
            tag, step = (f"Pretraining/{tag}", updates) if self.pretraining else (tag, frames or updates)
            self.board.write("image", tag, data, step, picture.description)

    def log(self, extra: dict[str, float]) -> dict[str, float]:
        """Adds a row to train.csv, with the updates' means since the row before, and returns it."""
        counters, metrics = self._counters(), _worth_logging(extra)
        if self.frames:
            now = self.seconds
            metrics["frames_per_second"] = (self.frames - self._last_log[0]) / max(now - self._last_log[1], 1e-9)
            self._last_log = [self.frames, now]
        if self._recent:
            metrics["Train/LatestReturn"] = self._recent[-1]["return"]
            metrics |= {f"Train/{name}": value for name, value in averages(self._recent).items()}
            self._write_return("Train", metrics["Train/AverageReturn"])
        for tag, value in metrics.items():
            self.board.write("scalar", tag, value, self.step)
        row = {tag: float(f"{value:.8g}") for tag, value in (metrics | _means(self._for_csv)).items()}
        self._for_csv = {}
        self._train.append([counters | row])
        self.board.flush()
        return row

    def evaluation(self, episodes: list[dict[str, float]], video: list[np.ndarray]) -> dict[str, float]:
        """Writes down the totals of an evaluation's episodes, and returns its metrics."""
        returns = [totals["return"] for totals in episodes]
        metrics = averages(episodes) | {"ReturnStddev": float(np.std(returns))}
        columns = ["return", *(name for name in logs.OUTCOMES if any(name in totals for totals in episodes))]
        counters = self._counters()
        self._eval.append(
            [
                counters | {"episode": index} | {name: totals.get(name, 0.0) for name in columns}
                for index, totals in enumerate(episodes)
            ]
        )
        for name, value in metrics.items():
            self.board.write("scalar", f"Eval/{name}", value, self.step)
        self.board.write("histogram", "Eval/ReturnHistogram", returns, self.step)
        self.eval_return = metrics["AverageReturn"]
        self._write_return("Eval", self.eval_return)
        if video[0].size:
            files.write_bytes(self._folder.claim(self._folder.video(self.step)), data := media.gif(video))
            self.board.write("video", "AverageReturn/video", data, self.step, "The evaluation's first episode.")
        return metrics

    def _counters(self) -> dict[str, float]:
        values = (self.frames, self._position.agent_steps, self._position.gradient_steps)
        return dict(zip(COUNTERS, values)) | {"seconds": round(self.seconds, 3)}

    def _write_return(self, group: str, value: float) -> None:
        # TensorBoard sorts its cards by tag, so this one comes first.
        self.board.write("scalar", f"AverageReturn/{group}", value, self.step)
        self.board.write("scalar", f"{group}_vs_GradientSteps/AverageReturn", value, self._position.gradient_steps)
        self.board.write("scalar", f"{group}_vs_Seconds/AverageReturn", value, int(self.seconds))

    def _write_of_update(self, kind: str, tag: str, value: Any) -> None:
        """Writes a summary of updates. No frames pass in pretraining, so its tags differ and count updates."""
        if self.pretraining:
            self.board.write(kind, f"Pretraining/{tag}", value, self._position.gradient_steps)
        else:
            self.board.write(kind, tag, value, self.step)
