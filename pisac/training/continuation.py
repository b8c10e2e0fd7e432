"""Lets the command that began a run continue it after its presets, or pisac's defaults, have changed."""

import hashlib
from typing import Any

from pisac import migration
from pisac.config import registry, sources
from pisac.config.settings import CALLBACKS, FIELDS, TARGET, changes_learning, is_train_eval
from pisac.config.sources import Config
from pisac.config.syntax import Binding, format_value
from pisac.storage.run_dir import Record, RunDir


def _key(binding: Binding) -> str:
    return f"{TARGET}.{binding.argument}" if is_train_eval(binding.target) else binding.key


def describe(config: Config) -> dict[str, Any]:
    """A command as run.json keeps it: its presets, the user's own settings, and a hash of all that pisac supplies."""
    chosen = [binding for binding in config.bindings if binding.chosen and binding.argument not in CALLBACKS]
    supplied = [(binding.key, binding.value) for binding in config.bindings if not binding.chosen]
    supplied += [*sources.part_defaults().items(), *((name, field.default) for name, field in FIELDS.items())]
    return {
        "presets": list(config.presets),
        "settings": [[_key(binding), format_value(binding.value)] for binding in chosen],
        "supplied": hashlib.sha256(repr(supplied).encode()).hexdigest()[:16],
    }


def _experiment(command: dict[str, Any]) -> tuple[list, list]:
    """The part of a command that decides what is learned. Episodes go by their hash, and so are left out."""
    learned = [pair for pair in command["settings"] if changes_learning(pair[0]) and pair[0] != f"{TARGET}.episodes"]
    return command["presets"], learned


def first_command(stored: Record | None, command: dict[str, Any]) -> dict[str, Any] | None:
    """The command that began the run, with the budget and logging that it last had."""
    if not stored:
        return command
    first = stored.get("first_command")
    if first and _experiment(first) == _experiment(command):
        return first | {"settings": command["settings"]}
    return first


def with_stored_settings(
    folder: RunDir, stored: Record, command: dict[str, Any], config: Config
) -> tuple[Config, list[str]]:
    """The config that continues the run, and a phrase for each setting in which it differs from `config`.

    Any other command than the run's own gets `config` back, and is refused later if it would learn differently.
    """
    first = stored.get("first_command")
    if not folder.config.exists():
        return config, []
    if first and (first["supplied"] == command["supplied"] or _experiment(first) != _experiment(command)):
        return config, []
    with registry.activate(config) as active:
        changed = {
            key: (before, now)
            for key, before in _built_in_settings(folder).items()
            if (now := active.value_of(key)) != before
        }
    typed = {_key(binding) for binding in config.bindings if binding.chosen}
    if first:
        # A budget that the last command set and this one does not is the preset's again, as without any change.
        free = {key for key, _ in first["settings"] if not changes_learning(key)}
    else:
        free = {f"{TARGET}.{name}" for name in FIELDS if not changes_learning(f"{TARGET}.{name}")}
    changed = {key: pair for key, pair in changed.items() if key not in free | typed}
    if not first and not (changed and migration.presets_explain(changed, config.presets)):
        return config, []
    kept = [binding for binding in sources.read_file(folder.config).bindings if binding.key not in free]
    current = [binding for binding in config.bindings if binding.chosen or _key(binding) in free]
    phrases = [
        f"{sources.short_key(key)}={format_value(before)} (now {format_value(now)})"
        for key, (before, now) in changed.items()
    ]
    return Config((*kept, *current), config.imports, config.folders), phrases


def _built_in_settings(folder: RunDir) -> dict[str, Any]:
    """The run's settings of pisac's own parts, with the default for those that are newer than the run."""
    settings = sources.read_stored(folder.config)
    parts = {key.rpartition(".")[0] for key in settings}
    return {
        key: value
        for key, value in (sources.part_defaults() | settings).items()
        if key.startswith((TARGET, "pisac.")) and key.rpartition(".")[0] in parts
    }
