"""Puts a `Config` into gin for the length of a run, and takes it out again.

This is the one module that touches gin's private state, for which gin has no public save and restore.
"""

import contextlib
import copy
import dataclasses
import importlib
import inspect
import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gin
import numpy as np
from gin import config as gin_state

from pisac import compat
from pisac.config import sources, syntax, tasks, users_code, values
from pisac.config.settings import CALLBACKS, FIELDS, TARGET, Settings, changes_learning
from pisac.config.sources import Config
from pisac.config.syntax import Binding, Macro, Reference
from pisac.errors import InputError, describe, suggest, users_line

_LIBRARIES = ("pisac", "gin", "tf_agents", "tensorflow", "keras", "recsim")
_CALLBACK_KEYS = [f"{TARGET}.{name}" for name in CALLBACKS]


@contextlib.contextmanager
def activate(config: Config, stored_run: bool = False) -> Iterator["ActiveConfig"]:
    """Makes gin hold `config` and nothing else. On exit, gin and `sys.path` are restored.

    For a `stored_run`, a module or a part that cannot be found is an error only where a setting refers to it, and
    the working directory is searched only if it is among the config's folders.
    """
    folders = config.folders if stored_run else (Path.cwd(), *config.folders)
    stores = (gin_state._CONFIG, gin_state._OPERATIVE_CONFIG, gin_state._SINGLETONS)
    before, path_before = [dict(store) for store in stores], list(sys.path)
    try:
        for store in stores:
            store.clear()
        sys.path[:0] = [str(folder) for folder in dict.fromkeys(folders)]
        importlib.invalidate_caches()
        with gin.unlock_config(), gin.config_scope(None):
            yield _without_missing_parts(config) if stored_run else ActiveConfig(config)
    finally:
        sys.path[:] = path_before
        for store, content in zip(stores, before):
            store.clear()
            store.update(content)


def _without_missing_parts(config: Config) -> "ActiveConfig":
    """Activates a stored config, and drops the bindings of parts whose modules cannot be imported."""
    problems = []
    for statement in config.imports:
        try:
            _import(statement)
        except InputError as problem:
            problems.append(problem)
    known = gin_state._REGISTRY.matching_selectors
    kept = tuple(b for b in config.bindings if not b.shipped or known(b.target.rpartition("/")[2]))
    try:
        return ActiveConfig(Config(kept))
    except InputError as error:
        raise [*problems, error][0] from None


def from_caller() -> Config:
    """The config that the calling program has bound in gin."""
    bindings = []
    for (scope, selector), arguments in gin_state._CONFIG.items():
        if selector == "gin.macro":
            bindings.append(Binding(scope, "", arguments["value"], "gin"))
        else:
            target = f"{scope}/{selector}".lstrip("/")
            bindings += [Binding(target, name, value, "gin") for name, value in arguments.items()]
    imports = tuple(syntax.Import(statement.module, "gin") for statement in gin_state._IMPORTS)
    return Config(tuple(dataclasses.replace(b, value=_as_data(b)) for b in bindings), imports)


def from_keywords(origin: str, keywords: dict[str, Any]) -> Config:
    return Config(tuple(dataclasses.replace(b, value=_as_data(b)) for b in sources.plain(origin, **keywords).bindings))


def _as_data(binding: Binding) -> Any:
    """The binding's value as plain data that config.gin can hold."""

    def convert(leaf: Any) -> Any:
        if isinstance(leaf, gin_state.ConfigurableReference):
            if leaf.configurable.selector in ("gin.macro", "gin.constant"):
                return Macro("/".join(leaf.scopes))
            return Reference("/".join([*leaf.scopes, leaf.configurable.selector]), leaf.evaluate)
        if isinstance(leaf, np.generic | np.ndarray):
            return leaf.tolist()
        if isinstance(leaf, os.PathLike):
            return os.fspath(leaf)
        if _is_literal(leaf) or binding.argument in CALLBACKS:
            return leaf
        if callable(leaf) and (known := gin_state._inverse_lookup(leaf)):
            return Reference(known.selector)
        raise InputError(
            f"{binding.argument or binding.target} = {leaf!r} cannot be written to config.gin, so the run could not be "
            "resumed. Use plain values, and register functions and classes with @gin.configurable."
        )

    return syntax.map_leaves(convert, binding.value)


def _is_literal(leaf: Any) -> bool:
    return leaf is None or type(leaf) in (bool, int, str, bytes) or (type(leaf) is float and not math.isnan(leaf))


def _lookup(name: str, origin: str = "") -> tuple[str, gin_state.Configurable]:
    """Finds the scope prefix and the configurable of `scope/selector`. A user's part wins over pisac's."""
    selector = name.rpartition("/")[2]
    matches = gin_state._REGISTRY.matching_selectors(selector)
    users = [match for match in matches if _is_users(_home(gin_state._REGISTRY[match])) and not match.startswith("tf.")]
    matches = users or [match for match in matches if match.startswith("pisac.")] or matches
    if not matches:
        depth = selector.count(".") + 1
        known = [key for key, _ in gin_state._REGISTRY.items() if not key.startswith("tf_agents.")]
        hint = suggest(selector, [".".join(key.split(".")[-depth:]) for key in known])
        raise InputError(f"{origin}: gin knows no '{selector}'. {hint} A name of your own needs its `import` line.")
    if len(matches) > 1:
        raise InputError(f"{origin}: '{selector}' is ambiguous. Write one of: {', '.join(sorted(matches))}.")
    return name.removesuffix(selector), gin_state._REGISTRY[matches[0]]


def _target_name(scope: str, selector: str) -> str:
    return scope + (TARGET if selector == f"pisac.{TARGET}" else selector)


def parameters_of(configurable: gin_state.Configurable) -> dict[str, inspect.Parameter]:
    """The arguments that gin may set."""
    function = configurable.wrapped
    try:
        parameters = inspect.signature(function.__init__ if inspect.isclass(function) else function).parameters
    except (TypeError, ValueError):
        return {}
    allowed = configurable.allowlist or set(parameters) - set(configurable.denylist or ()) - {"self"}
    return {name: parameter for name, parameter in parameters.items() if name in allowed}


def _home(configurable: gin_state.Configurable) -> str:
    """The module that defines a configurable."""
    return getattr(configurable.wrapped, "__module__", None) or "gin"


def _is_users(module: str) -> bool:
    return module.split(".")[0] not in _LIBRARIES


class ActiveConfig:
    """A checked config, bound in gin. `settings` is for `train_eval`; the parts get theirs when they are made."""

    def __init__(self, config: Config) -> None:
        if module := config.task_module():
            config += Config(imports=(syntax.Import(module, "the task"),))
        self._config = config
        for statement in config.imports:
            _import(statement)
        config.check_plain_settings()
        weights = [b for b in config.bindings if _is_objectives_weight(b)]
        resolved = [self._resolve(b) for b in config.summed_bindings if b.argument and b not in weights]
        self.bindings = {binding.key: binding for binding in resolved}
        for weight in weights:
            self._set_weight(weight)
        plain = {name: field.default for name, field in FIELDS.items()}
        for binding in self.bindings.values():
            if binding.target == TARGET:
                plain[binding.argument] = binding.value
            else:
                gin.bind_parameter(binding.key, _for_gin(binding.value))
        self._plain = plain
        # Gin evaluates references when they are deep-copied. A callback is the caller's own object and is not copied.
        evaluated = {
            name: syntax.map_leaves(lambda leaf: leaf if callable(leaf) else copy.deepcopy(leaf), _for_gin(value))
            for name, value in plain.items()
        }
        self.settings = Settings(**{name: values.check(name, evaluated[name], FIELDS[name].type) for name in plain})

    def _resolve(self, binding: Binding) -> Binding:
        """Spells out the names in a binding, and checks its value."""
        scope, configurable = _lookup(binding.target, binding.origin)
        parameters = parameters_of(configurable)
        ours = configurable.selector.startswith("pisac.")
        open_ended = not ours and gin_state._might_have_parameter(configurable.wrapper, binding.argument)
        denied = configurable.allowlist or binding.argument in (configurable.denylist or ())
        if binding.argument not in parameters and (denied or not open_ended):
            hint = suggest(binding.argument, parameters)
            raise InputError(f"{binding.origin}: '{binding.target}' has no setting '{binding.argument}'. {hint}")

        def spell_out(leaf: Any) -> Any:
            if isinstance(leaf, Reference):
                prefix, referenced = _lookup(leaf.name, binding.origin)
                return Reference(prefix + referenced.selector, leaf.called)
            if isinstance(leaf, Macro) and len(gin_state._CONSTANTS.matching_selectors(leaf.name)) != 1:
                raise InputError(f"{binding.origin}: the macro {leaf} is not defined. Add `{leaf.name} = ...`.")
            return leaf

        value = syntax.map_leaves(spell_out, self._config.expand(binding.value))
        if ours:
            value = values.check(f"{binding.origin}: {binding.key}", value, parameters[binding.argument].annotation)
        return dataclasses.replace(binding, target=_target_name(scope, configurable.selector), value=value)

    def _set_weight(self, binding: Binding) -> None:
        """Turns `NAME.weight = 0.5` into the entry `(@NAME, 0.5)` of `objectives`."""
        scope, configurable = _lookup(binding.target, binding.origin)
        reference, key = Reference(scope + configurable.selector), f"{TARGET}.objectives"
        listed = self.bindings[key].value if key in self.bindings else ()
        entries = [entry if isinstance(entry, tuple) else (entry, 1.0) for entry in listed]
        if reference not in [ctor for ctor, _ in entries]:
            if not (reference.name == "pisac.ceb_task.CEB" and self._config.get("learn_ceb")):
                raise InputError(
                    f"{binding.origin}: {binding.key} needs @{binding.target} among this run's objectives."
                )
            entries.insert(0, (reference, 1.0))
        weight = values.check(f"{binding.origin}: {binding.key}", self._config.expand(binding.value), values.Weight)
        entries = [(ctor, weight if ctor == reference else earlier) for ctor, earlier in entries]
        value = tuple(ctor if factor == 1 else (ctor, factor) for ctor, factor in entries)
        self.bindings[key] = Binding(TARGET, "objectives", value, binding.origin)

    def _read_by_parts(self) -> dict[str, Any]:
        """The arguments, bound or default, that gin has supplied so far."""
        return {
            f"{_target_name(scope and scope + '/', selector)}.{name}": value
            for (scope, selector), arguments in sorted(gin_state._OPERATIVE_CONFIG.items())
            for name, value in arguments.items()
        }

    def _callback_targets(self) -> set[str]:
        return {self._plain[name].name for name in CALLBACKS if isinstance(self._plain[name], Reference)}

    def unread(self) -> list[Binding]:
        """The bindings of parts and macros that nothing has read. Call this after the parts are built."""
        read = self._read_by_parts()
        read_in_any_scope = {key.rpartition("/")[2] for key in read}
        unread = []
        for key, binding in self.bindings.items():
            if binding.target not in (TARGET, *self._callback_targets()) and key not in {*read, *read_in_any_scope}:
                unread.append(binding)
        used_values = syntax.leaves([binding.value for binding in self._config.bindings])
        for binding in self._config.bindings:
            if not binding.argument and Macro(binding.target) not in used_values:
                unread.append(binding)
        return unread

    def in_force(self) -> dict[str, Any]:
        """Every setting that the run uses, by key, as config.gin holds it. Call this after the parts are built."""
        parts = {}
        for key, default in self._read_by_parts().items():
            home = _home(_lookup(key.rpartition(".")[0])[1])
            # Under a scope, gin lists inherited values as well; their own bindings stand for them.
            wanted = "/" not in key and (home.startswith("pisac") or _is_users(home))
            if wanted and all(map(_is_literal, syntax.leaves(default))):
                parts[key] = default
        unread = {binding.key for binding in self.unread()}
        for key, binding in self.bindings.items():
            home = _home(_lookup(binding.target)[1])
            # A user's module may read its binding later, in the middle of an episode.
            in_use = key not in unread or (_is_users(home) and home != "__main__")
            if in_use and binding.target not in (TARGET, *self._callback_targets()):
                parts[key] = binding.value
        plain = {f"{TARGET}.{name}": value for name, value in self._plain.items()}
        return {key: value for key, value in plain.items() if key not in _CALLBACK_KEYS} | dict(sorted(parts.items()))

    def value_of(self, key: str) -> Any:
        """A setting's bound value or its default, whether or not anything reads it."""
        target, _, argument = key.rpartition(".")
        if target == TARGET:
            return self._plain.get(argument)
        return self.bindings[key].value if key in self.bindings else _default(key)

    def _parts_in_force(self) -> list[gin_state.Configurable]:
        names = []
        for key, value in self.in_force().items():
            names += [
                key.rpartition(".")[0],
                *(leaf.name for leaf in syntax.leaves(value) if isinstance(leaf, Reference)),
            ]
        return [_lookup(name)[1] for name in dict.fromkeys(names)]

    def imports(self) -> list[str]:
        """The modules that config.gin needs."""
        parts = self._parts_in_force()
        homes, names = set(map(_home, parts)), [part.selector for part in parts]
        needed = {home for home in homes if _is_users(home) and home != "__main__"}
        if any(name.startswith("tf.") for name in names):
            needed.add("gin.tf.external_configurables")
        return sorted(needed | {statement.module for statement in self._config.imports})

    def text(self) -> str:
        return sources.format_config(self.imports(), self.in_force())

    def users_code(self) -> tuple[dict[str, str], list[str]]:
        """A hash of each of the user's modules, and the folders in which they were found."""
        hashes, folders = users_code.modules(filter(_is_users, self.imports()))
        # A script's other lines change from run to run, so only the parts that it defines count.
        for part in self._parts_in_force():
            if _home(part) == "__main__":
                hashes |= users_code.definition(part.selector, part.wrapped)
        return hashes, folders

    def observers(self) -> list[str]:
        """The hooks that say that they change nothing."""
        return [part.selector for part in self._parts_in_force() if getattr(part.wrapped, "only_observes", False)]

    def differences(self, stored: dict[str, Any], earlier_observers: list[str]) -> dict[str, tuple[Any, Any]]:
        """The settings that differ from a stored run's and change what is learned, as (stored, now) by key."""
        observers = [*earlier_observers, *self.observers()]
        now, stored = sources.without_hooks(self.in_force(), observers), sources.without_hooks(stored, observers)
        differing = {}
        for key in filter(changes_learning, now | stored):
            before, after = stored.get(key, _default(key)), now.get(key, _default(key))
            if before != after:
                differing[key] = before, after
        return differing


def _is_objectives_weight(binding: Binding) -> bool:
    """Whether the binding is `NAME.weight` of an objective that has no argument of that name."""
    if binding.argument != "weight":
        return False
    configurable = _lookup(binding.target, binding.origin)[1]
    return hasattr(configurable.wrapped, "after_update") and "weight" not in parameters_of(configurable)


def _default(key: str) -> Any:
    target, _, argument = key.rpartition(".")
    try:
        default = parameters_of(_lookup(target)[1])[argument].default
    except (InputError, KeyError):
        return None
    return None if default is inspect.Parameter.empty else default


def _for_gin(value: Any) -> Any:
    """Replaces our references and macros in `value` with gin's own."""
    return syntax.map_leaves(
        lambda leaf: gin_state.parse_value(str(leaf)) if isinstance(leaf, Reference | Macro) else leaf, value
    )


def _import(statement: syntax.Import) -> None:
    try:
        compat.before_import(statement.module)
        importlib.import_module(statement.module)
    except Exception as error:
        absent = getattr(error, "name", None) or ""
        missing = isinstance(error, ModuleNotFoundError) and statement.module.startswith(absent)
        hint = " Put it in the working directory or beside the gin file." if missing else ""
        if missing and absent in tasks.EXTRAS:
            hint = f" Install it with `scripts/setup {tasks.EXTRAS[absent]}`."
        where = "" if missing else users_line(error)
        raise InputError(
            f"{statement.origin}: cannot import {statement.module} ({describe(error)}){where}.{hint}"
        ) from error
