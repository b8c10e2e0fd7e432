"""PNG and GIF files."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from pisac.storage import run_dir

_LEAST_VIDEO_HEIGHT = 160


def enlarge(image: np.ndarray, factor: int) -> np.ndarray:
    return image.repeat(factor, axis=0).repeat(factor, axis=1)


def _picture(image: np.ndarray) -> Image.Image:
    return Image.fromarray(image[..., 0] if image.shape[2] == 1 else image)


def write_png(path: Path, image: np.ndarray) -> None:
    """`image` is uint8 [H, W, 1 or 3]."""
    with run_dir.atomic(path) as file:
        _picture(image).save(file, "PNG")


def write_gif(path: Path, images: Sequence[np.ndarray]) -> None:
    """25 images a second, on one palette so that colours do not flicker."""
    factor = -(-_LEAST_VIDEO_HEIGHT // images[0].shape[0])
    palette = _picture(np.concatenate(images[:: max(1, len(images) // 16)])).convert("RGB").quantize(255)
    small = [_picture(image).convert("RGB").quantize(palette=palette, dither=Image.Dither.NONE) for image in images]
    first, *rest = (
        image.resize((image.width * factor, image.height * factor), Image.Resampling.NEAREST) for image in small
    )
    with run_dir.atomic(path) as file:
        first.save(file, "GIF", save_all=True, append_images=rest, duration=40, loop=0, optimize=False)
