"""PNG and GIF files, and folders of users' pictures."""

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from pisac.errors import InputError

_LEAST_VIDEO_HEIGHT = 160
_MOST_PICTURE_BYTES = 500_000_000
_PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".webp", ".tif", ".tiff")


def enlarge(image: np.ndarray, factor: int) -> np.ndarray:
    return image.repeat(factor, axis=0).repeat(factor, axis=1)


def _picture(image: np.ndarray) -> Image.Image:
    return Image.fromarray(image[..., 0] if image.shape[2] == 1 else image)


def png(image: np.ndarray) -> bytes:
    """Encodes uint8 [H, W, 1 or 3] as PNG."""
    file = io.BytesIO()
    _picture(image).save(file, "PNG")
    return file.getvalue()


def gif(images: Sequence[np.ndarray], comment: bytes = b"") -> bytes:
    """Encodes a GIF of 25 images a second. All share one palette, so that colours do not flicker."""
    factor = -(-_LEAST_VIDEO_HEIGHT // images[0].shape[0])
    apart = max(1, images[0].shape[0] // 64) if factor == 1 else 1  # Finding a palette is slow for many colours.
    samples = np.concatenate(images[:: max(1, len(images) // 16)])[::apart, ::apart]
    palette = _picture(samples).convert("RGB").quantize(255)
    small = [_picture(image).convert("RGB").quantize(palette=palette, dither=Image.Dither.NONE) for image in images]
    first, *rest = (
        image.resize((image.width * factor, image.height * factor), Image.Resampling.NEAREST) for image in small
    )
    file = io.BytesIO()
    first.save(file, "GIF", save_all=True, append_images=rest, duration=40, loop=0, optimize=False, comment=comment)
    return file.getvalue()


def find_pictures(folder: Path) -> list[Path]:
    """The picture files in or below `folder`, by name."""
    return sorted(
        path
        for path in folder.expanduser().rglob("*")
        if path.suffix.lower() in _PICTURE_SUFFIXES and not path.name.startswith(".") and path.is_file()
    )


def read_pictures(folder: Path, size: tuple[int, int]) -> np.ndarray:
    """Every picture in or below `folder`, by name, cropped and scaled to (height, width): uint8 [N, H, W, 3]."""
    paths = find_pictures(folder)
    if not paths:
        raise InputError(f"{folder.resolve()} is not a folder with pictures. Give one with PNG or JPEG files.")
    if len(paths) > (most := _MOST_PICTURE_BYTES // (3 * size[0] * size[1])):
        raise InputError(f"{folder} has {len(paths):,} pictures, and the limit at this size is {most:,}. Use fewer.")
    pictures = np.empty((len(paths), *size, 3), np.uint8)
    for index, path in enumerate(paths):
        try:
            with Image.open(path) as picture:
                pictures[index] = ImageOps.fit(ImageOps.exif_transpose(picture).convert("RGB"), size[::-1])
        except (OSError, ValueError, Image.DecompressionBombError) as error:
            raise InputError(f"Cannot read the picture {path} ({error}). Remove it.") from None
    return pictures
