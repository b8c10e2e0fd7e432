"""Tables and pages in HTML, Markdown and LaTeX. Everything passed in as a string stays text."""

import base64
import html
import re
from collections.abc import Sequence
from typing import NamedTuple

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1b1b1b; max-width: 1100px; margin: 2em auto; padding: 0 1em }
h2 { margin-top: 2em; border-bottom: 1px solid #ddd } h3 { margin-bottom: .2em }
img { max-width: 100% } p { max-width: 75ch } .scroll { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .25em .8em; border-bottom: 1px solid #e3e3e3; text-align: right; white-space: nowrap }
th:first-child, td:first-child { text-align: left }
.gallery { display: flex; flex-wrap: wrap; gap: 1em } figure { margin: 0 } figure img { max-height: 260px }
"""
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
    "\n": " ",
}


class TextTable(NamedTuple):
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""

    def html(self) -> str:
        def line(tag: str, cells: Sequence[str]) -> str:
            return "<tr>" + "".join(element(tag, cell) for cell in cells) + "</tr>"

        body = line("th", self.header) + "".join(line("td", row) for row in self.rows)
        return f'{element("h3", self.title)}<div class="scroll"><table>{body}</table></div>{element("p", self.note)}'

    def markdown(self) -> str:
        def line(cells: Sequence[str]) -> str:
            return f"| {' | '.join(map(markdown, cells))} |"

        lines = [line(self.header), "|---" * len(self.header) + "|", *map(line, self.rows)]
        return "\n".join([f"## {markdown(self.title)}", "", *lines, "", markdown(self.note), ""])

    def latex(self) -> str:
        def escape(text: str) -> str:
            return "".join(_LATEX.get(character, character) for character in text)

        header, *rows = (" & ".join(map(escape, cells)) + r" \\" for cells in (self.header, *self.rows))
        caption = escape(f"{self.title}. {self.note}")
        opening = [
            r"\begin{table}",
            r"\centering",
            f"\\caption{{{caption}}}",
            f"\\begin{{tabular}}{{l{'r' * (len(self.header) - 1)}}}",
        ]
        return "\n".join(
            [*opening, r"\hline", header, r"\hline", *rows, r"\hline", r"\end{tabular}", r"\end{table}", ""]
        )


def markdown(text: str) -> str:
    escaped = re.sub(r"([\\`*|$~]|(?<!\w)_|_(?!\w)|(?<=\])\()", r"\\\1", " ".join(text.splitlines()))
    return html.escape(escaped, quote=False)


def element(tag: str, text: str) -> str:
    return f"<{tag}>{html.escape(text)}</{tag}>" if text or tag in ("td", "th") else ""


def image(data: bytes, description: str, kind: str = "png") -> str:
    return f'<img alt="{html.escape(description)}" src="data:image/{kind};base64,{base64.b64encode(data).decode()}">'


def section(title: str, how_to_read: str, *content: str) -> str:
    return "\n".join([element("h2", title), element("p", how_to_read), *content])


def page(title: str, parts: Sequence[str]) -> str:
    """One file that needs no other, and no network."""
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
