"""From a sweep file and flags to the list of runs."""

import dataclasses
import itertools
import math
import tomllib
from argparse import Namespace
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pisac import naming
from pisac.config import sources, syntax, tasks, values
from pisac.config.settings import FIELDS, is_train_eval
from pisac.errors import InputError, suggest

MAX_RUNS = 10_000
PLAIN_VARIANT = "pisac"
SET_BY_SWEEP = {"random_seed", "domain_name", "task_name"}
_FILE_KEYS: dict[str, Any] = {
    "tasks": tuple[str, ...],
    "configs": tuple[str, ...],
    "variants": tuple[str, ...],
    "seeds": values.Count,
    "first_seed": values.Whole,
    "frames": values.Count,
    "set": dict,
    "grid": dict,
    "search": dict,
    "trials": values.Count,
}


@dataclasses.dataclass(frozen=True)
class Point:
    """One run, as plain data that can be sent to another process or machine."""

    folder: str
    working_directory: str
    task: str
    configs: list[str]
    assignments: list[str]
    seed: int
    frames: int | None
    variant: str
    grid: dict[str, str]  # Values as gin text.

    @property
    def name(self) -> str:
        return Path(self.folder).name

    @property
    def log(self) -> Path:
        return Path(self.folder).parent / "logs" / f"{self.name}.log"

    @property
    def arm(self) -> str:
        """What the point's other seeds have in common."""
        return repr((self.task, self.variant, self.grid))

    def config(self) -> sources.Config:
        return sources.from_command(self.task, self.configs, self.assignments, self.seed, self.frames)


def read_file(name: str) -> dict[str, Any]:
    """A sweep file's entries in the form that flags have: `set` and `grid` hold the text that one would type."""
    path = Path(name) if Path(name).is_file() else sources.sweeps().get(name.lower().removesuffix(".toml"))
    if path is None:
        raise InputError(f"No sweep file is named '{name}'. {suggest(name, sources.sweeps())}")
    try:
        written = tomllib.loads(syntax.sub_outside_strings("\N{NO-BREAK SPACE}", " ", syntax.read_text(path)))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from None
    entries = {}
    for typed, value in written.items():
        key = typed.lower().replace("-", "_")
        key += "s" if key in ("task", "config", "variant") else ""  # As the flags are named.
        if key not in _FILE_KEYS or key in entries:
            hint = "It is given twice." if key in entries else f"{suggest(key, _FILE_KEYS)} Settings go under [set]."
            raise InputError(f"{path}: cannot use the key '{typed}'. {hint}")
        one_for_a_list = isinstance(value, str) and _FILE_KEYS[key] == tuple[str, ...]
        entries[key] = values.check(f"{path}: {typed}", [value] if one_for_a_list else value, _FILE_KEYS[key])
    for key in entries.keys() & {"configs", "variants"}:
        entries[key] = [str(path.parent / item) if (path.parent / item).is_file() else item for item in entries[key]]
    entries["set"] = [f"{name}={_as_typed(value)}" for name, value in _flatten(entries.get("set", {})).items()]
    entries["search"] = [f"{name}={_as_typed(value)}" for name, value in _flatten(entries.get("search", {})).items()]
    entries["grid"] = {
        name: [_as_typed(value) for value in (options if isinstance(options, list) else [options])]
        for name, options in _flatten(entries.get("grid", {})).items()
    }
    return entries


def _flatten(table: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Undoes the nesting that TOML makes of `a.b = 1`. A table under a class, `load` or `…kwargs` stays a dict."""
    flat: dict[str, Any] = {}
    for key, value in table.items():
        *owner, last = (prefix + key).split(".")
        part = "".join(owner[-1:]).rpartition("/")[2]
        is_setting = last.endswith("kwargs") or part == "load" or part[:1].isupper()
        if isinstance(value, dict) and not is_setting:
            flat |= _flatten(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = value
    return flat


def _as_typed(value: Any) -> str:
    def inside(item: Any) -> str:
        if not isinstance(item, str):
            return _as_typed(item)
        return syntax.format_value(syntax.parse_value(item) if item else "")

    if isinstance(value, dict):
        return f"{{{', '.join(f'{key!r}: {inside(item)}' for key, item in value.items())}}}"
    return f"[{', '.join(map(inside, value))}]" if isinstance(value, list) else str(value)


def axis(name: str, options: list[str], origin: str = "--grid") -> tuple[str, dict[str, str]]:
    """A grid's setting and its assignments by value, in standard form so that 1e-2 and 0.01 are one point."""
    if not options:
        raise InputError(f"The grid has no values for {name}. Write --grid '{name}=[A, B]'.")
    assignments = {}
    for option in options:
        config = sources.from_assignment(f"{name}={option}", origin)
        config.check_plain_settings()
        (binding,) = config.bindings
        plain = is_train_eval(binding.target)
        value = values.check(name, binding.value, FIELDS[binding.argument].type) if plain else binding.value
        assignments[syntax.format_value(value)] = f"{name}={option}"
    return binding.argument if plain else sources.short_key(binding.key), assignments


def _axes_by_arm(typed: list[tuple[str, list[str]]], arms: Iterable[str]) -> dict[str, dict[str, dict[str, str]]]:
    """Each variant's grid. `VARIANT:NAME` is an axis of that variant alone, and wins over one for all."""
    axes: dict[str, dict] = {arm: {} for arm in arms}
    for name, options in sorted(typed, key=lambda axis: ":" in axis[0]):
        arm, _, setting = (part.strip() for part in name.rpartition(":"))
        chosen = [other for other in axes if other.lower() == arm.lower() or not arm]
        if not chosen:
            raise InputError(f"The grid '{name}' names no variant of this sweep. {suggest(arm, axes)}")
        for other in chosen:
            axes[other].update([axis(setting, options)])
    return {arm: dict(sorted(own.items())) for arm, own in axes.items()}


def _variants(names: list[str]) -> dict[str, list[str]]:
    """The configs that each arm adds, by the arm's name."""
    arms: dict[str, list[str]] = {}
    for name in names:
        files = [] if name.lower() == PLAIN_VARIANT else [sources.find_config(name)]
        label = sources.config_name(files[0]) if files else PLAIN_VARIANT
        configs = [label if file.parent == sources.PRESETS else str(file.resolve()) for file in files]
        if arms.setdefault(label, configs) != configs:
            raise InputError(f"Two variants are named '{label}'. Rename one of the files.")
    return arms


def from_arguments(flags: Namespace) -> list[Point]:
    """The sweep's runs, seeds outermost. Flags add to a file's configs, settings and grid, and replace the rest."""
    file = read_file(flags.file) if flags.file else {}

    def chosen(flag: Any, key: str, default: Any) -> Any:
        return file.get(key, default) if flag in (None, []) else flag

    task_names = list(
        dict.fromkeys(tasks.join_task(*tasks.split_task(task)) for task in chosen(flags.task, "tasks", []))
    )
    if not task_names:
        raise InputError("A sweep needs a task. Give --task, or a sweep file; `pisac list` shows the shipped ones.")
    typed_axes = [(text.partition("=")[0].strip(), syntax.split_list(text.partition("=")[2])) for text in flags.grid]
    if len(dict(typed_axes)) < len(typed_axes):
        raise InputError("--grid names one setting twice. Put all its values in one list.")
    arms = _variants(list(chosen(flags.variant, "variants", [])) or [PLAIN_VARIANT])
    left_out = _variants(list(file.get("variants", []))).keys() - arms.keys()
    file_axes = [pair for pair in file.get("grid", {}).items() if pair[0].rpartition(":")[0] not in left_out]
    axes = _axes_by_arm([*file_axes, *typed_axes], arms)
    swept = {name for own in axes.values() for name in own}
    first_seed, seeds = chosen(flags.first_seed, "first_seed", 0), chosen(flags.seeds, "seeds", 1)
    count = seeds * len(task_names) * sum(math.prod(map(len, own.values())) for own in axes.values())
    if count > MAX_RUNS:
        raise InputError(
            f"This sweep has {count:,} runs, and the limit is {MAX_RUNS:,}. Split it, or use fewer values."
        )
    configs, assignments = [*file.get("configs", []), *flags.config], [*file.get("set", []), *flags.set]
    frames = chosen(flags.frames, "frames", None)
    fixed = {sources.from_assignment(text).bindings[0].argument for text in assignments}
    if clash := (fixed | swept) & SET_BY_SWEEP:
        raise InputError(f"A sweep sets {min(clash)} itself. Use --seeds, --first_seed and --task.")
    if frames and "num_frames" in swept:
        raise InputError("The sweep's frames would override the grid's num_frames. Leave one out.")
    root = (
        (flags.root_dir or Path("runs", naming.folder_name([Path(flags.file or "sweep").stem]))).expanduser().resolve()
    )
    if root.is_file() or (root / "run.json").exists():
        raise InputError(f"{root} is a file or a single run. A sweep needs a folder to put its runs in.")

    points = []
    grids = [(arm, dict(zip(own, picked))) for arm, own in axes.items() for picked in itertools.product(*own.values())]
    for seed, task, (variant, grid) in itertools.product(range(first_seed, first_seed + seeds), task_names, grids):
        labels = [f"{name.rpartition('.')[2]}={_label(value)}" for name, value in grid.items()]
        folder = root / naming.folder_name([task, variant, *labels, f"seed{seed}"])
        of_grid = [axes[variant][name][value] for name, value in grid.items()]
        points.append(
            Point(
                str(folder),
                str(Path.cwd()),
                task,
                configs + arms[variant],
                assignments + of_grid,
                seed,
                frames,
                variant,
                grid,
            )
        )
    for point in points[: len(points) // seeds]:
        point.config()
    return points


def _label(value: str) -> str:
    return value.lower() if value in ("True", "False", "None") else value.strip("'")
