"""Lays images out as one picture that explains itself: a title, and labelled rows and columns."""

import dataclasses
import functools
import textwrap
from collections.abc import Sequence
from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from pisac.storage.media import enlarge

_LEAST_TILE, _LEAST_SINGLE_TILE = 80, 384
_MARGIN, _GAP, _LINE, _LEAST_WIDTH = 8, 3, 16, 380


@functools.cache
def _font(bold: bool = False) -> ImageFont.FreeTypeFont:
    name = "DejaVuSans-Bold.ttf" if bold else "DejaVuSans.ttf"
    return ImageFont.truetype(str(Path(matplotlib.get_data_path(), "fonts", "ttf", name)), 12)


@dataclasses.dataclass(frozen=True)
class Picture:
    title: str
    description: str
    tiles: Sequence[Sequence[np.ndarray | str]]  # By row and column: uint8 [H, W, 1 or 3] of one size, or text.
    rows: Sequence[str]
    columns: Sequence[str]

    def draw(self, moment: str) -> np.ndarray:
        height, width = next(tile for tile in self.tiles[0] if not isinstance(tile, str)).shape[:2]
        factor = -(-(_LEAST_TILE if len(self.rows) * len(self.columns) > 1 else _LEAST_SINGLE_TILE) // height)
        down, across = factor * height + _GAP, factor * width + _GAP
        left = 2 * _MARGIN + int(max(_font().getlength(line) for label in self.rows for line in label.split("\n")))
        size = max(_LEAST_WIDTH, left + across * len(self.columns) + _MARGIN)
        heading = [*textwrap.wrap(self.title, size // 8), moment]
        top = _MARGIN + _LINE * (len(heading) + 1 + max(label.count("\n") for label in self.columns)) + _MARGIN
        sheet = Image.new("RGB", (size, top + down * len(self.rows) + _MARGIN), "white")
        pen = ImageDraw.Draw(sheet)
        for number, line in enumerate(heading):
            is_title = line is not moment
            pen.text((_MARGIN, _MARGIN + _LINE * number), line, "black" if is_title else "dimgrey", _font(is_title))
        for column, label in enumerate(self.columns):
            pen.text((left + across * (column + 0.5), top - _GAP), label, "black", _font(), "md", align="center")
        for row, (label, tiles) in enumerate(zip(self.rows, self.tiles)):
            pen.text((left - _MARGIN, top + down * (row + 0.5)), label, "black", _font(), "rm", align="right")
            for column, tile in enumerate(tiles):
                x, y = left + across * column, top + down * row
                if isinstance(tile, str):
                    pen.text((x + across / 2, y + down / 2), tile, "black", _font(), "mm", align="center")
                else:
                    sheet.paste(Image.fromarray(enlarge(tile.repeat(3 // tile.shape[2], axis=2), factor)), (x, y))
        return np.asarray(sheet)
