"""Rewrites docs/settings.md and part_defaults.gin from the code: `.venv/bin/python scripts/settings_page.py`."""

import inspect
import itertools
import re
from pathlib import Path

from gin import config as gin_state

import pisac.train_pisac  # noqa: F401  (registers the gin names)
from pisac.config import registry, sources
from pisac.config.settings import FIELDS
from pisac.config.syntax import format_value

PAGE = Path(__file__).resolve().parents[1] / "docs" / "settings.md"
MARKER = "<!-- scripts/settings_page.py writes everything below. -->\n"


def _section(title: str, rows: list[tuple[str, object, str]]) -> str:
    lines = [f"- `{name}={format_value(default)}`: {doc}" for name, default, doc in rows]
    return "\n".join(["", f"## {title}", "", *lines, ""])


def _parts() -> dict[str, list[tuple[str, object, str]]]:
    """(name, default, meaning) of each setting, by part."""
    parts = {}
    for selector, configurable in sorted(gin_state._REGISTRY.items()):
        if selector.startswith("pisac.") and configurable.name != "train_eval":
            docs = dict(re.findall(r"^ {4}(\w+): (.*)$", inspect.getdoc(configurable.wrapped) or "", re.MULTILINE))
            parts[selector] = [
                (name, p.default, docs[name]) for name, p in registry.parameters_of(configurable).items()
            ]
    return parts


def render() -> dict[Path, str]:
    page = PAGE.read_text("utf-8").partition(MARKER)[0] + MARKER
    for group, fields in itertools.groupby(FIELDS.values(), lambda field: field.metadata["group"]):
        page += _section(group, [(field.name, field.default, field.metadata["doc"]) for field in fields])
    defaults = "# scripts/settings_page.py writes this file. Reports read it; it sets nothing.\n"
    for selector, rows in _parts().items():
        page += _section(f"`{selector}`", rows) if rows else ""
        defaults += "".join(f"{selector}.{name} = {format_value(default)}\n" for name, default, _ in rows)
    return {PAGE: page, sources.PART_DEFAULTS: defaults}


if __name__ == "__main__":
    for path, text in render().items():
        path.write_text(text, "utf-8")
