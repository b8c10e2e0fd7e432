"""Where settings come from: presets, users' gin files and command lines, stacked into one `Config`."""

import dataclasses
import fnmatch
import functools
import hashlib
import json
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin

from pisac import configs, migration
from pisac.config import syntax, tasks, values
from pisac.config.settings import FIELDS, LONGEST_EPISODE, TARGET, is_train_eval
from pisac.config.syntax import Binding, Import, Macro, Reference
from pisac.errors import InputError, suggest

PRESETS = Path(configs.__file__).resolve().parent
PRESET_GROUPS = {
    "Sizes": ["tuned", "cpu", "long", "paper", "fast", "release", "debug"],
    "Agents": ["dqn", "ppo", "offline", "drqv2", "drq", "svea", "recurrent", "qmix", "safe", "hiro", "slateq"],
    "Objectives": ["curl", "spr", "generative"],
    "Inputs": ["pretrained", "state", "atari"],
    "Ablations": ["sac", "sac_aug", "no_aug", "no_compression"],
}
PART_DEFAULTS = Path(__file__).with_name("part_defaults.gin")
STORED_HEADER = "# Every setting in force in this run. Give this file to --config to repeat it."
RELEASE_CONFIG = "pisac/config/pisac.gin"  # As the authors' command names the `release` preset.
_IMAGE_CHANNELS = Macro("IMAGE_CHANNELS")  # Stands for the last number of frame_shape.


@dataclasses.dataclass(frozen=True)
class Config:
    """Bindings in the order they apply, the modules they need, and the folders where those are sought."""

    bindings: tuple[Binding, ...] = ()
    imports: tuple[Import, ...] = ()
    folders: tuple[Path, ...] = ()
    presets: tuple[str, ...] = ()  # The names of those that the user asked for, in order.

    def __add__(self, later: "Config") -> "Config":
        return Config(
            self.bindings + later.bindings,
            self.imports + later.imports,
            self.folders + later.folders,
            self.presets + later.presets,
        )

    @functools.cached_property
    def summed_bindings(self) -> tuple[Binding, ...]:
        """The bindings, with each `+=` replaced by an assignment of the whole list."""
        lists: dict[str, Any] = {}
        summed = []
        for binding in self.bindings:
            if binding.adds:
                earlier = self.expand(lists.get(binding.argument))
                if earlier is None:
                    earlier = self._default_list(binding.argument)
                binding = dataclasses.replace(binding, value=_join(earlier, self.expand(binding.value)), adds=False)
            if is_train_eval(binding.target):
                lists[binding.argument] = binding.value
            summed.append(binding)
        return tuple(summed)

    def _default_list(self, name: str) -> list[Reference]:
        """The list that `+=` adds to if nothing has set it. Augmentations start with any random shift."""
        shifts = Config(tuple(binding for binding in self.bindings if not binding.adds)).get("image_aug_type")
        return [Reference("pisac.augmentations.RandomShift")] if name == "augmentations" and shifts else []

    def find(self, name: str) -> Binding | None:
        """The last binding of a setting of `train_eval`, with its macros filled in."""
        for binding in reversed(self.summed_bindings):
            if binding.argument == name and is_train_eval(binding.target):
                return dataclasses.replace(binding, value=self.expand(binding.value))
        return None

    def get(self, name: str) -> Any:
        """The checked value of a setting of `train_eval`, or its default."""
        binding = self.find(name)
        return values.check(name, binding.value, FIELDS[name].type) if binding else FIELDS[name].default

    def expand(self, value: Any, inside: tuple[str, ...] = ()) -> Any:
        """Fills in the macros that this config defines. `inside` names those that are being expanded."""

        def fill(leaf: Any) -> Any:
            definitions = [b for b in self.bindings if not b.argument and Macro(b.target) == leaf]
            if not definitions:
                return self.get("frame_shape")[2] if leaf == _IMAGE_CHANNELS else leaf
            if leaf.name in inside:
                raise InputError(f"{definitions[-1].origin}: the macro {leaf} is defined by itself.")
            return self.expand(definitions[-1].value, (*inside, leaf.name))

        return syntax.map_leaves(lambda leaf: fill(leaf) if isinstance(leaf, Macro) else leaf, value)

    def task_module(self) -> str:
        """The module that a task named `gym:MODULE:ID` or `pettingzoo:MODULE` imports. Empty for other tasks."""
        name = str(self.get("task_name"))
        return {"gym": name.rpartition(":")[0], "pettingzoo": name}.get(self.get("domain_name"), "")

    def digest(self) -> str:
        """A hash that is equal for two configs that say the same things in the same order."""
        lines = [statement.module for statement in self.imports]
        lines += [f"{binding.key}={binding.value!r}" for binding in self.summed_bindings]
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


def _join(earlier: Any, added: Any) -> Any:
    """Joins two lists of parts. A part that is in both is listed once, with its weight from `added`."""

    def name(item: Any) -> tuple[str, str]:
        reference = item[0] if isinstance(item, list | tuple) and item else item
        scope, _, selector = str(reference).lstrip("@").rpartition("/")
        return scope, f".{selector}"

    def is_added(item: Any) -> bool:
        scope, selector = name(item)
        return any(
            scope == other_scope and (selector.endswith(other) or other.endswith(selector))
            for other_scope, other in map(name, added)
        )

    for value in (earlier, added):
        if not isinstance(value, list | tuple):
            return value  # Its setting's check refuses it by name.
    return [*(item for item in earlier if not is_added(item)), *added]


def plain(origin: str, **settings: Any) -> Config:
    """A config that binds settings of `train_eval`. `origin` names it in messages."""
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
    preset = "release" if name == RELEASE_CONFIG else name.lower().removesuffix(".gin")
    if preset in presets():
        return presets()[preset]
    if Path(name).is_dir():
        raise InputError(f"'{name}' is a folder. Name a gin file, such as {Path(name) / 'config.gin'}.")
    raise InputError(f"No preset or file is named '{name}'. {suggest(Path(name).stem, presets())}")


def config_name(path: Path) -> str:
    """The name of a config within the names of runs. A config.gin goes by its folder."""
    return path.resolve().parent.name if path.name == "config.gin" else path.stem


def read_file(path: Path, includers: tuple[Path, ...] = ()) -> Config:
    text, place = syntax.read_text(path), path.resolve()
    if place.is_relative_to(PRESETS):
        config = from_text(text, path.name, path.parent, (*includers, place))
        config = _marked(config, shipped=True)
        if place.parent == PRESETS / "defaults":
            config = _marked(config, yields=True)
        return dataclasses.replace(config, presets=(place.stem,) if place.parent == PRESETS else ())
    if text.startswith(STORED_HEADER):
        config = from_text(migration.config_text(text), str(path), path.parent, (*includers, place))
        folders = (place.parent, *_recorded_folders(path.parent))
        return Config(folders=folders) + _marked(config, shipped=True, stored=True)
    return Config(folders=(place.parent,)) + from_text(text, str(path), path.parent, (*includers, place))


def _marked(config: Config, **marks: Any) -> Config:
    return dataclasses.replace(config, bindings=tuple(dataclasses.replace(b, **marks) for b in config.bindings))


def _recorded_folders(run: Path) -> list[Path]:
    try:
        return [Path(folder) for folder in json.loads((run / "run.json").read_bytes())["module_folders"]]
    except (OSError, ValueError, KeyError, TypeError):
        return []


def from_text(text: str, source: str, folder: Path = Path(), includers: tuple[Path, ...] = ()) -> Config:
    config = Config()
    for statement in syntax.parse(text, source):
        if isinstance(statement, Binding):
            config += Config(bindings=(statement,))
        elif isinstance(statement, Import):
            config += Config(imports=(statement,))
        else:
            config += _included(statement.filename, statement.location, folder, includers)
    return config


def _included(name: str, origin: str, folder: Path, includers: tuple[Path, ...]) -> Config:
    try:
        path = find_config(name, folder)
    except InputError:
        places = f"{folder.resolve()}, in the working directory or among the presets"
        raise InputError(f"{origin}: the include '{name}' is not in {places}.") from None
    if path.resolve() in includers:
        circle = " -> ".join(each.name for each in (*includers, path))
        raise InputError(f"{origin}: circular include ({circle}). Remove one of them.")
    return read_file(path, includers)


def from_assignment(text: str, origin: str = "--set") -> Config:
    """Parses `NAME=VALUE` or `NAME+=LIST`. A plain name belongs to `train_eval`, and a bare word is a string."""
    key, equals, typed = (part.strip() for part in text.partition("="))
    if not equals or not key or not typed:
        raise InputError(f"{origin} takes NAME=VALUE, not {text!r}.")
    target, _, argument = key.removesuffix("+").strip().replace("-", "_").rpartition(".")
    target = target or TARGET
    value = syntax.parse_value(typed)
    if is_train_eval(target) and argument in FIELDS and type(value) in (int, float) and _is_text(FIELDS[argument].type):
        value = typed  # To Python the schedule 500_8000 is a number.
    return Config((syntax.binding(target, argument, value, origin, adds=key.endswith("+")),))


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
    """Puts the task's own settings in front of `config`."""
    domain, name = tasks.split_task(task)
    task = tasks.join_task(domain, name)
    own_loader = any(
        binding.argument == "env_load_fn" and isinstance(binding.value, Reference | Macro)
        for binding in config.bindings
    )
    if domain not in tasks.FAMILIES and task not in tasks.SUITE_TASKS and not own_loader:
        raise tasks.unknown_task(task)
    for setting, wanted in (("domain_name", domain), ("task_name", name)):
        if (binding := config.find(setting)) and binding.value != wanted:
            raise InputError(
                f"{binding.origin} sets {setting} to {binding.value!r}, but the task is {task}. Make them agree."
            )
    first = plain("the task", domain_name=domain, task_name=name)
    if task in tasks.TASKS_FROM_STATE:
        first += _marked(plain("the task", inputs="state", action_repeat=1), shipped=True)
    if task in tasks.SUITE_TASKS:
        first += _marked(plain("the task", action_repeat=tasks.action_repeat(domain)), shipped=True)
    if file := task_file(task):
        first += read_file(file)
    if own_loader:
        first += _marked(from_assignment(f"pisac.dm_control_env.load.episode_length={LONGEST_EPISODE}"), shipped=True)
    # What a preset suggests for this task comes after what it suggests for all, and before any other config.
    suggested = tuple(binding for binding in config.bindings if binding.yields)
    for preset in config.presets:
        suggested += _suggestions_for_task(preset, task)
    others = tuple(binding for binding in config.bindings if not binding.yields)
    return first + dataclasses.replace(config, bindings=suggested + others)


def _suggestions_for_task(preset: str, task: str) -> tuple[Binding, ...]:
    """The preset's values for this task, from its TOML file in `defaults/`, if it has one."""
    path = PRESETS / "defaults" / f"{preset}.toml"
    config = Config()
    for group in tomllib.loads(path.read_text("utf-8"))["groups"] if path.exists() else ():
        if any(fnmatch.fnmatchcase(task, pattern) for pattern in group["tasks"]):
            config += from_text("\n".join(group["bindings"]), path.name)
    return _marked(config, shipped=True, yields=True).bindings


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
    for statement in syntax.parse(migration.config_text(syntax.read_text(path)), str(path)):
        if isinstance(statement, Binding):
            key = f"{TARGET}.{statement.argument}" if is_train_eval(statement.target) else statement.key
            stored[key] = statement.value
    return stored


@functools.cache
def part_defaults() -> dict[str, Any]:
    """The default of every setting of pisac's own parts, by key. It is a file, since the parts need TensorFlow."""
    return {binding.key: binding.value for binding in read_file(PART_DEFAULTS).bindings}


def without_hooks(settings: dict[str, Any], hooks: list[str]) -> dict[str, Any]:
    """A run's settings as they would be without these hooks."""

    def stays(name: str) -> bool:
        return name.rpartition("/")[2] not in hooks

    kept = {key: value for key, value in settings.items() if stays(key.rpartition(".")[0])}
    return kept | {f"{TARGET}.hooks": tuple(hook for hook in settings[f"{TARGET}.hooks"] if stays(hook.name))}


def short_key(key: str) -> str:
    """Shortens a key to what one would type after `--set`."""
    return key.removeprefix(f"{TARGET}.").removeprefix("pisac.")
