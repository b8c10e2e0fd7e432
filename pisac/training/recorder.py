"""Everything that a run reports: CSV rows, TensorBoard, pictures and videos."""

import collections
import re
import time
from typing import Any

import numpy as np

from pisac.storage import media, run_dir
from pisac.storage.tables import COUNTERS, EVAL_COLUMNS, Log
from pisac.training.board import Board
from pisac.training.evaluate import Evaluation
from pisac.training.loop import Position

_RECENT_EPISODES = 10


def effective_rank(features: np.ndarray) -> float:
    """How many directions features [N, F] spread over: exp of the entropy of their singular values.

    From Roy and Vetterli (2007). It is 0 when all rows are equal.
    """
    centred = features.astype(np.float64) - features.mean(axis=0, dtype=np.float64)
    singular = np.sqrt(np.clip(np.linalg.eigvalsh(centred.T @ centred), 0, None))
    shares = singular[singular > 1e-9] / max(singular.sum(), 1e-9)
    return float(np.exp(-np.sum(shares * np.log(shares)))) if len(shares) else 0.0


class Means:
    """Running means by tag. `totals` is plain data, for the checkpoint."""

    def __init__(self, totals: dict[str, list[float]]) -> None:
        self.totals = totals

    def add(self, values: dict[str, float]) -> None:
        for tag, value in values.items():
            total = self.totals.setdefault(tag, [0.0, 0])
            total[0] += value
            total[1] += 1

    def read(self, reset: bool = True) -> dict[str, float]:
        means = {tag: total / count for tag, (total, count) in self.totals.items()}
        if reset:
            self.totals = {}
        return means


class Recorder:
    """Making one checks the logs against `state` and changes nothing; `open` cuts every output back to it."""

    def __init__(self, folder: run_dir.RunDir, position: Position, action_repeat: int, state: dict[str, Any]) -> None:
        self._folder, self._position, self._action_repeat, self._saved = folder, position, action_repeat, state
        self._train, self._eval = Log(folder.train_csv, (*COUNTERS, "seconds")), Log(folder.eval_csv, EVAL_COLUMNS)
        self._train.text_up_to(state.get("train_rows", 0))
        self._eval.text_up_to(state.get("eval_rows", 0))
        self._for_csv, self._for_board = Means(state.get("csv_means", {})), Means(state.get("board_means", {}))
        self._recent = collections.deque(state.get("recent_episodes", []), _RECENT_EPISODES)
        self._last_log = state.get("last_log", [0, 0.0])
        self.eval_return: float | None = state.get("eval_return")
        self.pretraining = False

    def open(self, flush_seconds: float, config_text: str) -> None:
        self._started = time.monotonic() - self._saved.get("seconds", 0.0)
        self._train.cut_to(self._saved.get("train_rows", 0))
        self._eval.cut_to(self._saved.get("eval_rows", 0))
        folder, steps = self._folder, self._position.gradient_steps
        for place, latest in ((folder.images, steps), (folder.videos, self.frames), (folder.snapshots, self.frames)):
            for path in place.glob("*"):
                if (number := re.match(r"\d{9,}", path.name)) and int(number[0]) > latest:
                    path.unlink()
        self.board = Board(folder.root, flush_seconds, self._saved.get("board"))
        self.board.write("text", "gin/config", "".join(f"    {line}\n" for line in config_text.splitlines()), 0)

    def state(self) -> dict[str, Any]:
        return {
            "seconds": self.seconds,
            "train_rows": self._train.rows,
            "eval_rows": self._eval.rows,
            "csv_means": self._for_csv.totals,
            "board_means": self._for_board.totals,
            "recent_episodes": list(self._recent),
            "last_log": self._last_log,
            "eval_return": self.eval_return,
            "board": self.board.state(),
        }

    @property
    def frames(self) -> int:
        return self._position.agent_steps * self._action_repeat

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    @property
    def train_return(self) -> float | None:
        return self._recent[-1][0] if self._recent else None

    def add_update(self, metrics: dict[str, float]) -> None:
        self._for_csv.add(metrics)
        self._for_board.add(metrics)

    def add_episode(self, total_reward: float, steps: int) -> None:
        self._recent.append([total_reward, steps])

    def summarize(self, histograms: dict[str, Any], reset: bool = True) -> None:
        """Writes the updates' means since the last time to TensorBoard."""
        for tag, value in self._for_board.read(reset).items():
            self._write_of_update("scalar", tag, value)
        for tag, values in histograms.items():
            self._write_of_update("histogram", tag, values)

    def pictures(self, pictures: dict[str, np.ndarray]) -> None:
        for tag, picture in pictures.items():
            name = re.sub(r"[^\w-]", "_", tag)
            # `ceb/y0` and `CEB/y0` would be one file where letter case does not count.
            name = name.replace("CEB_", "Decoder_", 1) if tag.startswith("CEB/") else name
            media.write_png(self._folder.images / f"{self._position.gradient_steps:09d}_{name}.png", picture)
            self._write_of_update("image", tag, picture[None])

    def log(self, extra: dict[str, float]) -> None:
        """Adds a row to train.csv, with the updates' means since the row before."""
        counters, metrics = self._counters(), dict(extra)
        if self.frames:
            now = self.seconds
            metrics["frames_per_second"] = (self.frames - self._last_log[0]) / max(now - self._last_log[1], 1e-9)
            self._last_log = [self.frames, now]
        if self._recent:
            returns, lengths = zip(*self._recent)
            metrics["Train/LatestReturn"] = returns[-1]
            metrics["Train/AverageReturn"] = float(np.mean(returns))
            metrics["Train/AverageEpisodeLength"] = float(np.mean(lengths))
            self._write_return("Train", metrics["Train/AverageReturn"])
        for tag, value in metrics.items():
            self.board.write("scalar", tag, value, self.frames or self._position.gradient_steps)
        row = {tag: float(f"{value:.8g}") for tag, value in (metrics | self._for_csv.read()).items()}
        self._train.append([counters | row])
        self.board.flush()

    def evaluation(self, result: Evaluation) -> None:
        counters = self._counters()
        self._eval.append(
            [counters | {"episode": index, "return": total} for index, total in enumerate(result.returns)]
        )
        for name, value in result.metrics().items():
            self.board.write("scalar", f"Eval/{name}", value, self.frames)
        self.board.write("histogram", "Eval/ReturnHistogram", result.returns, self.frames)
        self.eval_return = result.metrics()["AverageReturn"]
        self._write_return("Eval", self.eval_return)
        media.write_gif(self._folder.video(self.frames), result.video)

    def _counters(self) -> dict[str, float]:
        values = (self.frames, self._position.agent_steps, self._position.gradient_steps)
        return dict(zip(COUNTERS, values)) | {"seconds": round(self.seconds, 3)}

    def _write_return(self, group: str, value: float) -> None:
        self.board.write("scalar", f"{group}_vs_GradientSteps/AverageReturn", value, self._position.gradient_steps)
        self.board.write("scalar", f"{group}_vs_Seconds/AverageReturn", value, int(self.seconds))

    def _write_of_update(self, kind: str, tag: str, value: Any) -> None:
        """No frames pass during pretraining, so its points have tags of their own and run on gradient steps."""
        if self.pretraining:
            self.board.write(kind, f"Pretraining/{tag}", value, self._position.gradient_steps)
        else:
            self.board.write(kind, tag, value, self.frames)
