"""The `pisac` command."""

from pisac.cli.parser import Parser, dispatch, main, make_parser

__all__ = ["Parser", "dispatch", "main", "make_parser"]
