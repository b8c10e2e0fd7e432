"""The figures of `pisac inspect`. Where two encoders are compared, dicts hold them by name."""

import math
from typing import Any

import numpy as np
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from pisac.analysis import probes
from pisac.report import style
from pisac.summaries.recorder import effective_rank

_PASTS, _BEST_FUTURES = 5, 5


def _show(axes: Any, image: np.ndarray, title: str = "", frame: str | None = None) -> None:
    axes.imshow(
        image.squeeze(-1) if image.shape[2] == 1 else image, cmap="gray", vmin=0, vmax=255, interpolation="nearest"
    )
    axes.set(xticks=[], yticks=[], title=title)
    axes.title.set_fontsize(8)
    for spine in axes.spines.values():
        spine.set(visible=frame is not None, color=frame or "none", linewidth=4)


def returns(log: dict[str, np.ndarray], snapshot: int, unit: str) -> Figure:
    frames = np.unique(log["frames"])
    episodes = [log["return"][log["frames"] == at] for at in frames]
    low, mean, high = zip(*((each.min(), each.mean(), each.max()) for each in episodes))
    figure = Figure(figsize=(5.6, 2.8))
    axes = figure.subplots()
    axes.plot(frames, mean, **style.line(0))
    axes.fill_between(frames, low, high, color=style.COLOURS[0], alpha=0.15, linewidth=0)
    axes.axvline(snapshot, color="grey", linewidth=0.8)
    axes.set(xlabel=unit, ylabel="return", xlim=(0, None))
    return figure


def information_plane(log: dict[str, np.ndarray], batch_size: int, unit: str) -> Figure:
    logged = np.isfinite(log["CEB/Iyz"])
    residual, predictive, steps = (log[name][logged] for name in ("CEB/Ixz_y", "CEB/Iyz", "frames"))
    figure = Figure(figsize=(5.6, 3.4))
    axes = figure.subplots()
    axes.plot(residual, predictive, color="#bbbbbb", linewidth=0.7, zorder=1)
    figure.colorbar(axes.scatter(residual, predictive, c=steps, s=14, cmap="viridis"), label=unit)
    axes.axhline(
        math.log(batch_size),
        color=style.COLOURS[1],
        linestyle="--",
        label=f"ceiling, log B = {math.log(batch_size):.2f}",
    )
    axes.set(xlabel="residual information I(X;Z|Y), nats", ylabel="predictive information I(Y;Z), nats")
    figure.legend(loc="outside upper left")
    return figure


def probe_bars(scores: dict[str, dict[str, float]]) -> Figure:
    targets = list(next(iter(scores.values())))
    figure = Figure(figsize=(5.6, 1.2 + 0.34 * len(targets)))
    axes = figure.subplots()
    for index, ((name, by_target), colour) in enumerate(zip(scores.items(), (style.COLOURS[0], "#aaaaaa"))):
        lengths = np.nan_to_num(np.clip(list(by_target.values()), 0, 1))
        bars = axes.barh(np.arange(len(targets)) + 0.4 * index - 0.2, lengths, 0.38, color=colour, label=name)
        axes.bar_label(
            bars, ["constant" if np.isnan(v) else f"{v:.2f}" for v in by_target.values()], padding=2, fontsize=8
        )
    axes.set_yticks(range(len(targets)), targets)
    axes.set(xlim=(0, 1.1), ylim=(len(targets) - 0.5, -0.5), xlabel="R² on held-out episodes")
    figure.legend(loc="outside upper center", ncols=2)
    return figure


def futures(pasts: np.ndarray, candidates: np.ndarray, ranking: np.ndarray) -> Figure:
    """The futures that CEB ranks highest. `pasts` and `candidates` are the newest images of each row's x0 and y0."""
    rows, best = min(_PASTS, len(pasts)), min(_BEST_FUTURES, len(pasts))
    figure = Figure(figsize=(1.05 * (best + 2), 1.15 * rows))
    for row, line in enumerate(figure.subplots(rows, best + 2, squeeze=False)):
        _show(line[0], pasts[row], "past" if row == 0 else "")
        for rank, column in enumerate(ranking[row, :best]):
            _show(
                line[1 + rank],
                candidates[column],
                f"rank {rank + 1}" if row == 0 else "",
                style.COLOURS[4] if column == row else None,
            )
        _show(line[-1], candidates[row], f"true: rank {ranking[row].tolist().index(row) + 1}", style.COLOURS[4])
    return figure


def saliency(images: np.ndarray, maps: dict[str, list[np.ndarray]]) -> Figure:
    figure = Figure(figsize=(1.25 * len(images), 1.25 * (1 + len(maps))))
    top, *lines = figure.subplots(1 + len(maps), len(images), squeeze=False)
    for axes, image in zip(top, images):
        _show(axes, image)
    top[0].set_ylabel("newest image")
    for line, (name, heats) in zip(lines, maps.items()):
        for axes, image, heat in zip(line, images, heats):
            _show(axes, image.mean(axis=2, keepdims=True))
            axes.imshow(heat, cmap="inferno", alpha=0.65, vmin=0)
        line[0].set_ylabel(name)
    return figure


def feature_maps(features: dict[str, np.ndarray], rewards: np.ndarray) -> Figure:
    figure = Figure(figsize=(8, 3.4))
    panels = figure.subplots(1, len(features))
    scale = Normalize()  # Shared, since the colour bar widens it where the reward is constant.
    for axes, (name, values) in zip(panels, features.items()):
        points = axes.scatter(*probes.principal_plane(values).T, c=rewards, s=4, cmap="viridis", norm=scale)
        axes.set(title=f"{name}: effective rank {effective_rank(values):.1f} of {values.shape[1]}")
        axes.set(xlabel="first principal component", ylabel="second")
    figure.colorbar(points, ax=panels, label="reward of the agent step")
    return figure


def rank_over_training(log: dict[str, np.ndarray], unit: str) -> Figure:
    logged = np.isfinite(log["Encoder/effective_rank"])
    figure = Figure(figsize=(5.6, 2.2))
    axes = figure.subplots()
    axes.plot(log["frames"][logged], log["Encoder/effective_rank"][logged], **style.line(0))
    axes.set(
        xlabel=unit,
        ylabel="effective rank of a batch",
        ylim=(0, 1.1 * log["Encoder/effective_rank"][logged].max() + 1),
    )
    return figure
