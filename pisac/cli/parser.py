"""The `pisac` command's arguments. What each command does is in `commands`."""

import argparse
import io
import os
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn, get_args

import pisac
from pisac.cli import commands
from pisac.config.settings import DistractorKind
from pisac.errors import InputError, exit_status, suggest

_DISTRACTOR = f"none, or any of {', '.join(get_args(DistractorKind))} joined by + (default: the run's own)"


class Parser(argparse.ArgumentParser):
    """Takes flags with `_` or `-`, and refuses in one line."""

    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)

    def flag(self, name: str, **options: Any) -> None:
        self.add_argument(*dict.fromkeys([f"--{name}", f"--{name.replace('_', '-')}"]), **options)

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        arguments, unknown = super().parse_known_args(args, namespace)
        if unknown:
            hint = suggest(unknown[0].partition("=")[0], self._option_string_actions) if unknown[0][:1] == "-" else ""
            self.error(f"unknown argument '{unknown[0]}'. {hint}".strip())
        return arguments, unknown

    def error(self, message: str) -> NoReturn:
        if choice := re.search(r"invalid choice: '(.*)' \(choose from (.*)\)", message):
            message = f"unknown choice '{choice[1]}'. {suggest(choice[1], re.findall(r'[a-z]+', choice[2]))}"
        raise InputError(f"{message.rstrip('.')}{'' if message.endswith('?') else '.'} See `{self.prog} --help`.")


def _whole(least: int) -> Callable[[str], int]:
    def read(text: str) -> int:
        plain = re.sub(r"[,_](?=\d{3}(\D|$))", "", text.strip().lower())
        try:
            number = int(plain) if plain.isdecimal() else float(plain.replace("k", "e3").replace("m", "e6"))
            if number >= least and number == int(number):
                return int(number)
        except (ValueError, OverflowError):
            pass
        raise argparse.ArgumentTypeError(f"takes a whole number of {least} or more, not '{text}'")

    return read


def _settings_flags(parser: Parser) -> None:
    parser.flag("config", action="append", default=[], metavar="NAME|FILE", help="a preset or gin file; they stack")
    parser.flag("set", action="append", default=[], metavar="NAME=VALUE", help="one setting; see `pisac list settings`")


def _snapshot_flags(parser: Parser, several: bool) -> None:
    if several:
        parser.add_argument("runs", nargs="+", type=Path, metavar="DIR", help="runs, or folders with runs inside")
    else:
        parser.add_argument("run", type=Path, metavar="RUN", help="a run's folder")
    parser.flag("snapshot", type=_whole(0), metavar="FRAMES", help="which snapshot (default: the latest)")
    parser.flag("trust", action="store_true", help="let a run that came from elsewhere import the code that it names")


def make_parser() -> Parser:
    parser = Parser(prog="pisac", description=pisac.__doc__)
    parser.add_argument("--version", action="version", version=f"pisac {pisac.__version__}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND", parser_class=Parser)

    def command(name: str, handler: Callable[[argparse.Namespace], int | None]) -> Parser:
        subparser = subparsers.add_parser(name, help=handler.__doc__, description=handler.__doc__)
        subparser.set_defaults(handler=handler)
        return subparser

    train = command("train", commands.train)
    train.add_argument(
        "task", nargs="?", metavar="TASK", help="domain-task or FAMILY:NAME; optional if a config names it"
    )
    train.flag(
        "root_dir", type=Path, metavar="DIR", help="the run's folder (default: named after the command, in runs/)"
    )
    _settings_flags(train)
    train.flag("seed", type=_whole(0), metavar="N", help="default: one is drawn and recorded")
    train.flag("frames", type=_whole(1), metavar="N", help="the budget; frames count the action repeat")
    train.flag("episodes", type=Path, metavar="DIR", help="with --config offline: a run, or a folder of episode files")

    sweep = command("sweep", commands.sweep)
    sweep.add_argument("file", nargs="?", metavar="FILE", help="a TOML sweep file, or the name of a shipped one")
    sweep.flag("root_dir", type=Path, metavar="DIR", help="holds a folder for each run (default: in runs/)")
    sweep.flag("task", action="append", default=[], help="repeatable")
    _settings_flags(sweep)
    sweep.flag("frames", type=_whole(1), metavar="N", help="each run's budget; frames count the action repeat")
    sweep.flag("variant", action="append", default=[], metavar="NAME|FILE", help="one arm; `pisac` is the plain one")
    sweep.flag(
        "grid", action="append", default=[], metavar="'NAME=[A, B]'", help="VARIANT:NAME=… is for one arm; repeatable"
    )
    sweep.flag(
        "search", action="append", default=[], metavar="'NAME=log(A, B)'", help="or uniform, int, [A, B]; repeatable"
    )
    sweep.flag("trials", type=_whole(1), metavar="N", help="how many settings a search tries")
    sweep.flag("seeds", type=_whole(1), metavar="N", help="how many seeds (default: 1)")
    sweep.flag("first_seed", type=_whole(0), metavar="N", help="default: 0")
    where = sweep.add_mutually_exclusive_group()
    where.add_argument("--jobs", type=_whole(1), metavar="N", help="runs at a time (default: what the machine fits)")
    where.add_argument("--dask", metavar="ADDRESS", help="run on the Dask cluster of this scheduler")
    where.add_argument("--index", type=_whole(0), metavar="I", help="run only this point, for job arrays")
    sweep.flag("dry_run", action="store_true", help="check and list the runs, and start none")

    report = command("report", commands.report)
    report.add_argument(
        "folders", nargs="+", type=Path, metavar="DIR", help="runs, or folders with runs anywhere inside"
    )
    report.flag("out", type=Path, required=True, metavar="DIR")
    report.flag(
        "baselines", type=Path, action="append", default=[], metavar="FILE", help="other people's curves; repeatable"
    )
    report.flag(
        "metric",
        action="append",
        default=[],
        metavar="TAG",
        help="success, cost, Probes or a column of train.csv; repeatable",
    )
    report.flag("at", type=_whole(1), action="append", default=[], metavar="FRAMES", help="default: 100k and 500k")
    report.flag("rename", action="append", default=[], metavar="OLD=NEW", help="a method's label; repeatable")

    evaluate = command("eval", commands.evaluate)
    _snapshot_flags(evaluate, several=True)
    evaluate.flag("distractor", action="append", default=[], metavar="KIND", help=f"{_DISTRACTOR}; repeatable")
    _settings_flags(evaluate)
    evaluate.flag("episodes", type=_whole(1), metavar="N", help="default: the run's own")
    evaluate.flag("seed", type=_whole(0), metavar="N", help="default: the run's own")
    evaluate.flag("jobs", type=_whole(1), metavar="N", help="runs at a time (default: what the machine fits)")
    evaluate.flag("out", type=Path, metavar="DIR", help="keep the results here, and not beside each run")
    evaluate.flag("video", type=Path, metavar="FILE", help="write the first episode as a large GIF")
    evaluate.flag("watch", action="store_true", help="evaluate each new snapshot into a CSV, until the run ends")

    inspect, export = command("inspect", commands.inspect), command("export", commands.export)
    inspect.flag("distractor", metavar="KIND", help=_DISTRACTOR)
    for reader in (inspect, export):
        _snapshot_flags(reader, several=reader is inspect)
        reader.flag("out", type=Path, required=True, metavar="DIR")
    export.flag("format", type=str.lower, choices=["savedmodel", "onnx"], help="default: savedmodel")

    pretrain = command("pretrain", commands.pretrain)
    pretrain.add_argument("episodes", type=Path, metavar="EPISODES", help="a folder of episode files, or a run")
    pretrain.flag("root_dir", type=Path, metavar="DIR", help="the run's folder (default: in runs/)")
    _settings_flags(pretrain)
    pretrain.flag("seed", type=_whole(0), metavar="N", help="default: one is drawn and recorded")

    listing = command("list", commands.list_names)
    listing.add_argument("what", nargs="?", choices=["tasks", "presets", "sweeps", "settings"], help="only these")
    command("doctor", commands.doctor)
    bench = command("bench", commands.bench)
    bench.add_argument("task", nargs="?", metavar="TASK", help="default: cartpole-swingup")
    _settings_flags(bench)
    return parser


def dispatch(parser: Parser, argv: Sequence[str] | None = None) -> int:
    # NumPy's matrices here are small, and its idle threads would spin on the cores that TensorFlow needs.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A ± must not end a run whose locale is ASCII.

    def handle() -> int | None:
        arguments = parser.parse_args(argv)
        return arguments.handler(arguments)

    return exit_status(handle)


def main(argv: Sequence[str] | None = None) -> int:
    return dispatch(make_parser(), (sys.argv[1:] if argv is None else argv) or ["--help"])
