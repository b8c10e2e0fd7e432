"""Tables and pages in HTML, Markdown and LaTeX. Everything passed in as a string stays text."""

import base64
import html
import re
import unicodedata
from collections.abc import Callable, Sequence
from typing import NamedTuple

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1b1b1b; max-width: 1100px; margin: 2em auto; padding: 0 1em }
h2 { margin-top: 2em; border-bottom: 1px solid #ddd } h3 { margin-bottom: .2em }
img { max-width: 100% } p { max-width: 75ch } .scroll { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .25em .8em; border-bottom: 1px solid #e3e3e3; text-align: right; white-space: nowrap }
th:first-child, td:first-child { text-align: left }
.gallery { display: flex; flex-wrap: wrap; gap: 1em } figure { margin: 0; display: table }
figcaption { display: table-caption; caption-side: bottom; font-size: 13px; color: #444 }
.runs { display: flex; gap: 1.5em; overflow-x: auto } .runs .run { flex: 0 0 520px; min-width: 0 }
.run h3 { overflow-wrap: anywhere } body:has(.runs) { max-width: none }
"""
_GREEK = "alpha beta gamma delta epsilon eta theta lambda mu pi rho sigma tau phi omega"
_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "†": r"$^\dagger$",
    "–": "--",
    "−": "$-$",
    "²": "$^2$",
    "×": r"$\times$",
    "\n": " ",
    **{
        unicodedata.lookup(f"greek small letter {name.replace('lambda', 'lamda')}"): f"$\\{name}$"
        for name in _GREEK.split()
    },
}
_LATIN = "ÀÁÂÃÄÅÆÇÈÉÊËÌÍÎÏÑÒÓÔÕÖØÙÚÛÜÝßàáâãäåæçèéêëìíîïñòóôõöøùúûüýÿ"


class TextTable(NamedTuple):
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""
    best: frozenset[tuple[int, int]] = frozenset()  # (row, column)

    def _lines(self, escape: Callable[[str], str], bold: str) -> list[list[str]]:
        """The header and the rows, escaped. The best cells are put into `bold`, in the place of its %s."""
        return [
            [bold % escape(cell) if (row, column) in self.best else escape(cell) for column, cell in enumerate(cells)]
            for row, cells in enumerate([self.header, *self.rows], -1)
        ]

    def html(self) -> str:
        body = ""
        for number, cells in enumerate(self._lines(html.escape, "<b>%s</b>")):
            tag = "td" if number else "th"
            body += f"<tr>{''.join(f'<{tag}>{cell}</{tag}>' for cell in cells)}</tr>"
        return f'{element("h3", self.title)}<div class="scroll"><table>{body}</table></div>{element("p", self.note)}'

    def markdown(self) -> str:
        header, *rows = (f"| {' | '.join(cells)} |" for cells in self._lines(markdown, "**%s**"))
        lines = [header, "|---" * len(self.header) + "|", *rows]
        return "\n".join([f"## {markdown(self.title)}", "", *lines, "", markdown(self.note), ""])

    def latex(self) -> str:
        header, *rows = (" & ".join(cells) + r" \\" for cells in self._lines(latex, r"\textbf{%s}"))
        opening = [
            r"\begin{table}",
            r"\centering",
            f"\\caption{{{latex(f'{self.title}. {self.note}')}}}",
            f"\\begin{{tabular}}{{l{'r' * (len(self.header) - 1)}}}",
        ]
        return "\n".join(
            [*opening, r"\hline", header, r"\hline", *rows, r"\hline", r"\end{tabular}", r"\end{table}", ""]
        )


def latex(text: str) -> str:
    """Escapes text for LaTeX with no package. A character that this lacks is given by its code."""

    def spell(character: str) -> str:
        if character in _LATEX or (character.isprintable() and character.isascii()) or character in _LATIN:
            return _LATEX.get(character, character)
        return f"{{[}}U+{ord(character):04X}{{]}}"

    return "".join(map(spell, text))


def markdown(text: str) -> str:
    escaped = re.sub(r"([\\`*|$~]|(?<!\w)_|_(?!\w)|(?<=\])\()", r"\\\1", " ".join(text.splitlines()))
    return html.escape(escaped, quote=False)


def element(tag: str, text: str) -> str:
    return f"<{tag}>{html.escape(text)}</{tag}>" if text else ""


def image(data: bytes, description: str, kind: str = "png") -> str:
    return f'<img alt="{html.escape(description)}" src="data:image/{kind};base64,{base64.b64encode(data).decode()}">'


def section(title: str, how_to_read: str, *content: str) -> str:
    return "\n".join([element("h2", title), element("p", how_to_read), *content])


def page(title: str, parts: Sequence[str]) -> str:
    """An HTML page that needs no other file and no network."""
    head = '<meta charset="utf-8"><meta name="viewport" content="width=device-width">'
    head += f"{element('title', title)}<style>{_STYLE}</style>"
    return "\n".join(
        [
            "<!doctype html>",
            f'<html lang="en"><head>{head}</head><body>',
            element("h1", title),
            *parts,
            "</body></html>\n",
        ]
    )
