"""The image summaries, and what each one shows."""

import dataclasses
import re
from collections.abc import Sequence

import numpy as np

from pisac import seeds
from pisac.core.types import Array
from pisac.data.augmentations import apply_all
from pisac.data.batch import Batch
from pisac.data.dataset import Sampler
from pisac.summaries.sheet import Picture

_ROWS = 4
_CROPS = 6
_MOST_OF_A_SPAN = 10
_MOST_NUMBERS = 4  # Of an action.
_SIMILARITY = (
    "A bright diagonal means that each picks out its own. All white means collapse. "
    "A black column is a row that runs past its episode."
)
# Title and description by tag.
_CAPTIONS = {
    "overview/timeline": (
        "Past, actions and future",
        "Each row is one row of the batch, as the networks got it: a stack, the actions and rewards that follow it, "
        "and the stack that they lead to.",
    ),
    "replay/filtered": (
        "Consecutive images from the replay",
        "They are not augmented. Motion should be smooth, and what matters to the task must be visible at this size.",
    ),
    "replay/random_crops": (
        "One image under the run's augmentations",
        "The stored image, and then six draws. None should push what matters out of view.",
    ),
    "ceb/x0": ("The past, x0", "The stack from which the agent acts. Its images share one augmentation."),
    "ceb/x1": ("The next observation, x1", "The stack from which the critics bootstrap, n_step agent steps on."),
    "ceb/y0": ("The future, y0", "The stack that CEB predicts from the past. It shares no image with it."),
    "ceb/y1": ("The future one step later, y1", "CEB's smoothing term compresses the past against this stack too."),
    "ceb/x0_strong": ("The past, strongly augmented", "Half of the critics' loss is on this stack."),
    "ceb/similarity": ("How likely CEB finds each future for each past", _SIMILARITY),
    "curl/similarity": ("How alike CURL finds the crops of the batch", _SIMILARITY),
}
_MATRICES = {"ceb/similarity": ("past", "future"), "curl/similarity": ("one crop", "another crop")}
# The tags of a decoder's truth and prediction, by the tag of the picture that sets them side by side.
_DECODERS = {
    "CEB/comparison": ("CEB's decoder", "CEB/y0", "CEB/y0_pred"),
    "PixelDecoder/comparison": ("The probe", "PixelDecoder/y0", "PixelDecoder/recon_y0"),
}
_DRAWN = "What z has dropped comes out blurred. The background is learned first, and what moves later."
for _tag, (_decoder, _truth, _prediction) in _DECODERS.items():
    _CAPTIONS |= {
        _tag: (f"{_decoder}: the future, drawn from z", _DRAWN),
        _truth: (f"{_decoder}: the true future", "The stack that it is asked to draw."),
        _prediction: (f"{_decoder}: its prediction", _DRAWN),
        f"{_prediction}_diff": (f"{_decoder}: its error", "The difference from the truth. Black is none."),
    }


def file_name(tag: str) -> str:
    """A tag's part of a file name. `CEB/` becomes `Decoder_`, since some file systems would confuse it with `ceb/`."""
    return re.sub(r"[^\w-]", "_", re.sub("^CEB/", "Decoder/", tag))


def caption(name: str) -> tuple[str, str]:
    """The title and description of a tag, or of its file's name."""
    name = re.sub("^views(?=[/_])", "ceb", name)
    for tag, text in _CAPTIONS.items():
        if name in (tag, file_name(tag)):
            return text
    if view := re.fullmatch("ceb[/_](.+)", name):
        return f"The view {view[1]}", "A stack that the agent or an objective asked for, as it got it."
    return name, "An image that an objective reported."


def _time(offset: int) -> str:
    return f"t{offset:+}".replace("-", "−") if offset else "t"


def _times(newest: int, count: int) -> list[str]:
    return [_time(newest - age) for age in reversed(range(count))]


def _unstacked(stacks: Array, channels: int) -> list[list[np.ndarray]]:
    """[N, H, W, K·channels] -> N rows of K images. Floats run from 0 to 1."""
    stacks = np.asarray(stacks)
    if stacks.dtype != np.uint8:
        stacks = np.rint(255 * np.clip(np.nan_to_num(stacks), 0, 1)).astype(np.uint8)
    return [np.split(stack, stacks.shape[3] // (1 if stacks.shape[3] % channels else channels), -1) for stack in stacks]


def _numbers(action: np.ndarray, reward: float, discrete: bool) -> str:
    shown = [f"{value:+.1f}" for value in action[:_MOST_NUMBERS]]
    lines = [" ".join(shown[start : start + 2]) for start in range(0, len(shown), 2)]
    lines = [f"no. {action.argmax()}"] if discrete else [*lines, *(["…"] if len(action) > len(shown) else [])]
    return "\n".join([*lines, f"r = {reward:.2f}"]).replace("-", "−")


def of_update(
    sampler: Sampler, number: int, batch: Batch, reported: dict[str, Array], discrete: bool, with_ceb: bool
) -> dict[str, Picture]:
    """The pictures of update `number` by tag: its data before and after augmenting, and what its objectives drew."""
    row, replay = dataclasses.replace(sampler.row, sequence_length=1, embedding_size=0), sampler.replay
    stack, channels = row.frame_stack, row.image_shape[2]
    chosen = np.argsort(~np.asarray(batch.inside)[:, stack], kind="stable")[:_ROWS]
    steps, pictures = sampler.steps(number)[chosen], {}

    def add(tag: str, tiles: Sequence[Sequence], columns: Sequence[str], rows: Sequence[str] = ()) -> None:
        pictures[tag] = Picture(*caption(tag), tiles, rows or [f"row {index}" for index in chosen], columns)

    offsets = np.minimum(replay.inside(steps, stack + 1).sum(axis=1, keepdims=True), np.arange(1 - stack, stack + 2))
    stored = replay.observed("image", steps, offsets)
    stacks = {view: np.asarray(images)[chosen] for view, images in batch.images.items()}
    if sampler.row.embedding_size:  # The batch holds no pixels, but nor has anything changed the stored ones.
        stacks = row.gather(replay, steps)["images"]
    views = {view: _unstacked(images, channels) for view, images in stacks.items() if images.ndim == 4}
    future = next((views[view] for view, offset in row.views.items() if offset == stack), stored[:, stack:-1])
    actions, rewards = np.asarray(batch.actions)[chosen], np.asarray(batch.rewards)[chosen]
    add(
        "overview/timeline",
        [
            [*x, *map(_numbers, a, r, [discrete] * stack), *y]
            for x, a, r, y in zip(views["x0"], actions, rewards, future)
        ],
        [
            f"{part}\n{time}"
            for part, newest in (("past", 0), ("action", stack - 1), ("future", stack))
            for time in _times(newest, stack)
        ],
    )
    add("replay/filtered", list(stored), _times(stack + 1, 2 * stack + 1))
    plain = row.gather(replay, steps)["images"]["x0"]
    draws = [row.draw(seeds.derive(number, crop), len(steps))["x0"] for crop in range(_CROPS)]
    crops = np.stack([plain, *(apply_all(row.augmentations, plain, each) for each in draws)], axis=1)
    add("replay/random_crops", list(crops[..., -channels:]), ["stored", *(f"draw {n + 1}" for n in range(_CROPS))])
    for view, images in stacks.items():
        tag, at = f"{'ceb' if with_ceb else 'views'}/{view}", row.offsets(view)
        if view in views:
            add(tag, views[view], _times(int(at), stack))
        else:  # Of a span, the newest image of each stack.
            add(tag, list(images[:, :_MOST_OF_A_SPAN, ..., -channels:]), list(map(_time, at[:_MOST_OF_A_SPAN])))

    drawn = {tag: _unstacked(images, channels) for tag, images in reported.items()}
    for tag, tiles in drawn.items():
        if tag in _MATRICES:
            down, across = _MATRICES[tag]
            add(tag, tiles, [f"{across} of row 0, 1, … →"], [f"{down} of\nrow 0, 1, …\n↓"])
        else:
            columns = _times(stack, stack) if tag in _CAPTIONS else [f"image {n}" for n in range(len(tiles[0]))]
            add(tag, tiles, columns, [f"row {index}" for index in range(len(tiles))])
    for tag, (_, truth, prediction) in _DECODERS.items():
        if truth in drawn:
            lines = [
                [image for images in drawn[name][:2] for image in images]
                for name in (truth, prediction, f"{prediction}_diff")
            ]
            add(
                tag,
                lines,
                [f"row {n}\n{time}" for n in range(2) for time in _times(stack, stack)],
                ["truth", "prediction", "difference"],
            )
    return pictures
