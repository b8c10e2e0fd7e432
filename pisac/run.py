"""`python -m pisac.run`: the command of the authors' release. It applies no task file."""

import argparse
import sys
from pathlib import Path

from pisac import cli, launch
from pisac.config import sources


def _train(arguments: argparse.Namespace) -> None:
    config = sources.from_command(None, arguments.gin_file)
    for text in arguments.gin_bindings:
        config += sources.from_text(text, "--gin_bindings")
    config.check_plain_settings()
    launch.train(Path(arguments.root_dir), config)


def main() -> int:
    parser = cli.Parser(prog="python -m pisac.run", description=__doc__)
    parser.flag("root_dir", required=True, metavar="DIR", help="the run's folder")
    parser.flag("gin_file", action="append", default=[], metavar="FILE", help="a gin file or preset; repeatable")
    parser.flag("gin_bindings", action="append", default=[], metavar="BINDING", help="a line of gin; repeatable")
    parser.set_defaults(handler=_train)
    return cli.dispatch(parser)


if __name__ == "__main__":
    sys.exit(main())
