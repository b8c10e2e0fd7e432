"""Rewrites the tables in docs/settings.md from the declarations: `.venv/bin/python scripts/settings_page.py`."""

import inspect
import itertools
import re
from pathlib import Path

from gin import config as gin_state

import pisac.train_pisac  # noqa: F401  (registers the gin names)
from pisac.config import registry
from pisac.config.settings import FIELDS
from pisac.config.syntax import format_value

PAGE = Path(__file__).resolve().parents[1] / "docs" / "settings.md"
MARKER = "<!-- scripts/settings_page.py writes everything below. -->\n"


def _table(title: str, rows: list[tuple[str, object, str]]) -> str:
    lines = [f"| `{name}` | `{format_value(default)}` | {doc} |" for name, default, doc in rows]
    return "\n".join(["", f"## {title}", "", "| Name | Default | Meaning |", "|---|---|---|", *lines, ""])


def render() -> str:
    text = PAGE.read_text("utf-8").partition(MARKER)[0] + MARKER
    for group, fields in itertools.groupby(FIELDS.values(), lambda field: field.metadata["group"]):
        text += _table(group, [(field.name, field.default, field.metadata["doc"]) for field in fields])
    for selector, configurable in sorted(gin_state._REGISTRY.items()):
        if selector.startswith("pisac.") and configurable.name != "train_eval":
            docs = dict(re.findall(r"^ {4}(\w+): (.*)$", inspect.getdoc(configurable.wrapped) or "", re.MULTILINE))
            rows = [(name, p.default, docs[name]) for name, p in registry.parameters_of(configurable).items()]
            text += _table(f"`{selector}`", rows) if rows else ""
    return text


if __name__ == "__main__":
    PAGE.write_text(render(), "utf-8")
