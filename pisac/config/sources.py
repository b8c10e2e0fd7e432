"""Where settings come from: presets, users' gin files and command lines, stacked into one `Config`."""

import dataclasses
import functools
import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin

from pisac import configs
from pisac.config import syntax, tasks, values
from pisac.config.settings import FIELDS, TARGET, is_train_eval
from pisac.config.syntax import Binding, Import, Include, Macro, Reference
from pisac.errors import InputError, suggest

PRESETS = Path(configs.__file__).resolve().parent
PART_DEFAULTS = Path(__file__).with_name("part_defaults.gin")
STORED_HEADER = "# Every setting in force in this run. Give this file to --config to repeat it."
RELEASE_CONFIG = "pisac/config/pisac.gin"


@dataclasses.dataclass(frozen=True)
class Config:
    """Bindings in the order they apply, the modules they need, and the folders where those are sought."""

    bindings: tuple[Binding, ...] = ()
    imports: tuple[Import, ...] = ()
    folders: tuple[Path, ...] = ()

    def __add__(self, later: "Config") -> "Config":
        return Config(self.bindings + later.bindings, self.imports + later.imports, self.folders + later.folders)

    def find(self, name: str) -> Binding | None:
        """The binding of a plain setting that wins, with a macro's value in place."""
        found = next((b for b in reversed(self.bindings) if b.argument == name and is_train_eval(b.target)), None)
        return found and dataclasses.replace(found, value=self.expand(found.value))

    def get(self, name: str) -> Any:
        binding = self.find(name)
        return values.check(name, binding.value, FIELDS[name].type) if binding else FIELDS[name].default

    def expand(self, value: Any, inside: tuple[str, ...] = ()) -> Any:
        """`value` with the macros that this config defines filled in."""

        def fill(leaf: Any) -> Any:
            definitions = [b for b in self.bindings if not b.argument and Macro(b.target) == leaf]
            if not definitions:
                return leaf
            if leaf.name in inside:
                raise InputError(f"{definitions[-1].origin}: the macro {leaf} is defined by itself.")
            return self.expand(definitions[-1].value, (*inside, leaf.name))

        return syntax.map_leaves(lambda leaf: fill(leaf) if isinstance(leaf, Macro) else leaf, value)

    def digest(self) -> str:
        """Equal for two configs that say the same things in the same order."""
        lines = [*(statement.module for statement in self.imports), *(f"{b.key}={b.value!r}" for b in self.bindings)]
        return hashlib.sha256("\n".join(lines).encode()).hexdigest()[:16]

    def check_plain_settings(self) -> None:
        """Refuses what can be refused before TensorFlow loads: bad names and values for `train_eval`."""
        for binding in self.bindings:
            if is_train_eval(binding.target):
                if binding.argument not in FIELDS:
                    hint = suggest(binding.argument, FIELDS)
                    raise InputError(f"{binding.origin}: unknown setting '{binding.argument}'. {hint}")
                field = FIELDS[binding.argument]
                values.check(f"{binding.origin}: {field.name}", self.expand(binding.value), field.type)


def plain(origin: str, **settings: Any) -> Config:
    return Config(tuple(Binding(TARGET, name, value, origin) for name, value in settings.items()))


def presets() -> dict[str, Path]:
    return {path.stem: path for path in sorted(PRESETS.glob("*.gin"))}


def task_file(task: str) -> Path | None:
    """The paper's settings for a task, if it has any."""
    return next((path for path in PRESETS.glob("tasks/*.gin") if path.stem == task), None)


def sweeps() -> dict[str, Path]:
    return {path.stem: path for path in sorted(PRESETS.glob("sweeps/*.toml"))}


def find_config(name: str, beside: Path = Path()) -> Path:
    """The file behind `--config NAME|FILE`."""
    for path in (beside / Path(name).expanduser(), Path(name)):
        if path.is_file():
            return path
    preset = "paper" if name == RELEASE_CONFIG else name.lower().removesuffix(".gin")
    if preset in presets():
        return presets()[preset]
    if Path(name).is_dir():
        raise InputError(f"'{name}' is a folder. Name a gin file, such as {Path(name) / 'config.gin'}.")
    raise InputError(f"No preset or file is named '{name}'. {suggest(Path(name).stem, presets())}")


def config_name(path: Path) -> str:
    """What a config is called in the names of runs. Every run has a config.gin, so that goes by its folder."""
    return path.resolve().parent.name if path.name == "config.gin" else path.stem


def read_file(path: Path, includers: tuple[Path, ...] = ()) -> Config:
    text = syntax.read_text(path)
    stored = text.startswith(STORED_HEADER)
    shipped = path.resolve().is_relative_to(PRESETS)
    folders = [] if shipped else [path.resolve().parent, *(_recorded_folders(path.parent) if stored else [])]
    config = from_text(text, path.name if shipped else str(path), path.parent, (*includers, path.resolve()))
    marks: dict[str, Any] = {"shipped": True} if shipped or stored else {}
    if path.resolve().parent == PRESETS / "defaults":
        marks["yields"] = True
    config = dataclasses.replace(config, bindings=tuple(dataclasses.replace(b, **marks) for b in config.bindings))
    return Config(folders=tuple(folders)) + config


def _recorded_folders(run: Path) -> list[Path]:
    try:
        return [Path(folder) for folder in json.loads((run / "run.json").read_bytes())["module_folders"]]
    except (OSError, ValueError, KeyError, TypeError):
        return []


def from_text(text: str, source: str, folder: Path = Path(), includers: tuple[Path, ...] = ()) -> Config:
    config = Config()
    for statement in syntax.parse(text, source):
        if isinstance(statement, Include):
            try:
                included = find_config(statement.path, folder)
            except InputError:
                raise InputError(
                    f"{statement.origin}: the include '{statement.path}' is not in {folder.resolve()}, "
                    "in the working directory or among the presets."
                ) from None
            if included.resolve() in includers:
                circle = " -> ".join(path.name for path in (*includers, included))
                raise InputError(f"{statement.origin}: circular include ({circle}). Remove one of them.")
            config += read_file(included, includers)
        elif isinstance(statement, Import):
            config += Config(imports=(statement,))
        else:
            config += Config(bindings=(statement,))
    return config


def from_assignment(text: str, origin: str = "--set") -> Config:
    """`NAME=VALUE`, where a plain name belongs to `train_eval` and a bare word is a string."""
    key, equals, typed = (part.strip() for part in text.partition("="))
    if not equals or not key or not typed:
        raise InputError(f"{origin} takes NAME=VALUE, not {text!r}.")
    target, _, argument = key.replace("-", "_").rpartition(".")
    target = target or TARGET
    value = syntax.parse_value(typed)
    if is_train_eval(target) and argument in FIELDS and type(value) in (int, float) and _is_text(FIELDS[argument].type):
        value = typed  # To Python the schedule 500_8000 is a number.
    return Config((syntax.binding(target, argument, value, origin),))


def _is_text(annotation: Any) -> bool:
    return any(
        (get_args(kind)[0] if get_origin(kind) is Annotated else kind) is str for kind in values.options(annotation)
    )


def from_command(
    task: str | None,
    config_names: Iterable[str] = (),
    assignments: Iterable[str] = (),
    seed: int | None = None,
    frames: int | None = None,
) -> Config:
    """Stacks the task's file, each config, each assignment, then the seed and the budget."""
    config = Config()
    for name in config_names:
        config += read_file(find_config(name))
    config = dataclasses.replace(config, bindings=tuple(sorted(config.bindings, key=lambda b: not b.yields)))
    for assignment in assignments:
        config += from_assignment(assignment)
    if seed is not None:
        config += plain("--seed", random_seed=seed)
    if frames is not None:
        config += plain("--frames", num_frames=frames)
    config.check_plain_settings()
    return config if task is None else for_task(task, config)


def for_task(task: str, config: Config) -> Config:
    domain, name = tasks.split_task(task)
    own_loader = any(
        binding.argument == "env_load_fn" and isinstance(binding.value, Reference | Macro)
        for binding in config.bindings
    )
    if domain != "gym" and f"{domain}-{name}" not in tasks.SUITE_TASKS and not own_loader:
        raise tasks.unknown_task(task)
    for setting, wanted in (("domain_name", domain), ("task_name", name)):
        if (binding := config.find(setting)) and binding.value != wanted:
            raise InputError(
                f"{binding.origin} sets {setting} to {binding.value!r}, but the task is {task}. Make them agree."
            )
    file = task_file(f"{domain}-{name}")
    defaults = read_file(file) if file else Config()
    return plain("the task", domain_name=domain, task_name=name) + defaults + config


def format_config(imports: Iterable[str], settings: dict[str, Any]) -> str:
    """The text of a run's config.gin."""
    lines = [STORED_HEADER, *(f"import {module}" for module in imports)]
    previous = None
    for key, value in settings.items():
        if key.rpartition(".")[0] != previous:
            previous = key.rpartition(".")[0]
            lines.append("")
        lines.append(f"{key} = {syntax.format_value(value)}")
    return "\n".join(lines) + "\n"


def read_stored(path: Path) -> dict[str, Any]:
    """The settings in a run's config.gin by key, with defaults for plain ones that it lacks. Imports nothing."""
    stored = {f"{TARGET}.{name}": field.default for name, field in FIELDS.items()}
    for statement in syntax.parse(syntax.read_text(path), str(path)):
        if isinstance(statement, Binding):
            key = f"{TARGET}.{statement.argument}" if is_train_eval(statement.target) else statement.key
            stored[key] = statement.value
    return stored


@functools.cache
def part_defaults() -> dict[str, Any]:
    """The default of every setting of pisac's own parts, by key. It is a file, since the parts need TensorFlow."""
    return {key: value for key, value in read_stored(PART_DEFAULTS).items() if not key.startswith(TARGET)}


def without_hooks(settings: dict[str, Any], hooks: list[str]) -> dict[str, Any]:
    """A run's settings as they would be without these hooks."""

    def stays(name: str) -> bool:
        return name.rpartition("/")[2] not in hooks

    kept = {key: value for key, value in settings.items() if stays(key.rpartition(".")[0])}
    return kept | {f"{TARGET}.hooks": tuple(hook for hook in settings[f"{TARGET}.hooks"] if stays(hook.name))}


def short_key(key: str) -> str:
    """A key as one would type it after `--set`."""
    return key.removeprefix(f"{TARGET}.").removeprefix("pisac.")
