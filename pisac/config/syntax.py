"""Gin text as plain data. Reading imports nothing and leaves gin's own state alone."""

import codecs
import dataclasses
import math
import re
import tokenize
from pathlib import Path
from typing import Any

from gin import config_parser

from pisac.errors import InputError

MAX_FILE_BYTES = 1_000_000
_WORDS = {"true": True, "false": False, "none": None, "null": None}
_QUOTED = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
_STRING_OR_COMMENT = "|".join([*(rf"{q * 3}(?:\\.|[^\\])*?{q * 3}" for q in "'\""), _QUOTED, r"#[^\n]*"])
_ADDS = "__adds"  # Gin has no `+=`, so its parser gets `name += x` as `name__adds = x`.
_ADDABLE = ("objectives", "hooks", "augmentations")
_MACRO = r"(.+)/(?:gin\.)?macro"
_PARSE_ERRORS = (SyntaxError, tokenize.TokenError, ValueError, TypeError, RecursionError, StopIteration)


@dataclasses.dataclass(frozen=True)
class Reference:
    """A gin reference: `@name`, or `@name()` if it is called."""

    name: str
    called: bool = False

    def __str__(self) -> str:
        return f"@{self.name}{'()' if self.called else ''}"


@dataclasses.dataclass(frozen=True)
class Macro:
    """A use of a gin macro: `%name`."""

    name: str

    def __str__(self) -> str:
        return f"%{self.name}"


@dataclasses.dataclass(frozen=True)
class Binding:
    """One line of gin: `target.argument = value`. A macro's definition has no argument."""

    target: str  # With its scope, if any: `scope/module.name`.
    argument: str
    value: Any
    origin: str = ""  # Where it was written, for messages.
    shipped: bool = False  # Written by pisac and not by the user, so never worth a warning.
    yields: bool = False  # A size or rate that an agent's preset suggests. Any other config wins over it.
    stored: bool = False  # Read from a run's config.gin. It counts as shipped, too.
    adds: bool = False  # Written with `+=`: its items join the list.

    @property
    def chosen(self) -> bool:
        """Whether the user chose this value, by typing it or by naming a run's config."""
        return self.stored or not self.shipped

    @property
    def key(self) -> str:
        return f"{self.target}.{self.argument}" if self.argument else self.target


@dataclasses.dataclass(frozen=True)
class Import:
    module: str
    origin: str = ""


class _Parser(config_parser.ConfigParser):
    """Gin's parser, which also takes `true`, `false` and `none` in any letter case."""

    def __init__(self, text: str, bare_words: bool = False) -> None:
        super().__init__(text, parser_delegate=self)
        self._bare_words = bare_words

    def configurable_reference(self, name: str, evaluate: bool) -> Reference | Macro:
        macro = re.fullmatch(_MACRO, name)
        return Macro(macro[1]) if evaluate and macro else Reference(name, evaluate)

    def macro(self, name: str) -> Macro:
        return Macro(name)

    def _maybe_parse_basic_type(self) -> tuple[bool, Any]:
        token = self.current_token
        if token.type != tokenize.NAME:
            return super()._maybe_parse_basic_type()
        if token.string.lower() not in _WORDS and not self._bare_words:
            self._raise_syntax_error(f"Put {token.string} in quotes, or start it with @ or %.")
        self._advance()
        return True, _WORDS.get(token.string.lower(), token.string)


def read_text(path: Path, max_bytes: int = MAX_FILE_BYTES) -> str:
    """A file that a person saved: UTF-8, UTF-16 or Windows-1252, with any line ends."""
    try:
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > max_bytes:
        raise InputError(f"{path} is larger than the limit of {max_bytes // 10**6} MB. Is it the right file?")
    try:
        text = data.decode("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
    except UnicodeDecodeError:
        text = data.decode("cp1252", errors="replace")
    if "\0" in text:
        raise InputError(f"{path} is not a text file. Save it as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def sub_outside_strings(pattern: str, replacement: str, text: str) -> str:
    """`re.sub` that leaves the strings and comments of gin or TOML text alone."""
    return re.sub(f"({_STRING_OR_COMMENT})|{pattern}", lambda match: match[1] or replacement, text, flags=re.M | re.S)


def binding(target: str, argument: str, value: Any, origin: str, adds: bool = False) -> Binding:
    """Makes a `Binding`. Gin's long form `NAME/macro.value = …` becomes the macro `NAME`."""
    if adds and not (argument in _ADDABLE and target.endswith("train_eval")):
        raise InputError(f"{origin}: `+=` adds only to train_eval's {', '.join(_ADDABLE)}. Write `=` here.")
    if argument == "value" and (macro := re.fullmatch(_MACRO, target)):
        return Binding(macro[1], "", value, origin)
    return Binding(target, argument, value, origin, adds=adds)


def parse(text: str, source: str) -> list[Binding | Import | config_parser.IncludeStatement]:
    """The statements of a gin file. `source` names it in messages, and is in each include's location."""
    text = sub_outside_strings("\N{NO-BREAK SPACE}", " ", text)
    text = sub_outside_strings(r"[ \t]*\+=", f"{_ADDS} =", text)
    # Indentation means something only in a `name:` block; elsewhere an uneven one would trip Python's tokenizer.
    if sub_outside_strings(r"^[ \t]*[\w./]+[ \t]*:[ \t]*(?=#|$)", "", text) == text:
        text = sub_outside_strings(r"^[ \t]+", "", text)
    try:
        parsed = list(_Parser(text + "\n"))
    except _PARSE_ERRORS as error:
        raise InputError(_syntax_message(error, text, source)) from None
    statements: list[Binding | Import | config_parser.IncludeStatement] = []
    for statement in parsed:
        origin = f"{source}, line {statement.location.line_num}"
        if isinstance(statement, config_parser.BindingStatement):
            target = "/".join(filter(None, [statement.scope, statement.selector]))
            adds = (statement.arg_name or target).endswith(_ADDS)
            statements.append(binding(target, statement.arg_name.removesuffix(_ADDS), statement.value, origin, adds))
        elif isinstance(statement, config_parser.ImportStatement):
            if statement.module.startswith("__gin__"):
                raise InputError(f"{origin}: dynamic registration is not supported. Use @gin.configurable.")
            statements.append(Import(statement.module, origin))
        elif isinstance(statement, config_parser.IncludeStatement):
            statements.append(statement._replace(location=origin))
    return statements


def _syntax_message(error: Exception, text: str, source: str) -> str:
    if isinstance(error, SyntaxError):
        line = (error.text or "").strip().replace(f"{_ADDS} =", " +=")
        return f"{source}, line {error.lineno}: gin syntax error at {line!r}. {error.msg}"
    if isinstance(error, tokenize.TokenError):
        return f"{source}, line {len(text.splitlines())}: gin syntax error. The text ends inside a bracket or quote."
    return f"{source}: gin syntax error ({error})."


def parse_value(text: str) -> Any:
    """A value typed on a command line: gin's syntax, and anything that does not look like it is a string."""
    text = text.strip()
    try:
        parser = _Parser(text, bare_words=True)
        value = parser.parse_value()
        if "#" not in re.sub(_QUOTED, "", text) and not parser.current_token.string.strip():
            return value
    except _PARSE_ERRORS:
        pass
    if re.fullmatch(r"[\d\s]+(,[\d\s]*)+", text):
        return parse_value(f"({text})")
    if not text or text[0] in "([{'\"@%":
        raise InputError(f"Cannot read the value {text!r}. Close its brackets and quotes; a string may go in quotes.")
    return text


def split_list(text: str) -> list[str]:
    """The items of `[a, (b, c), 'd,e']` as they were typed. The outer brackets may be left out."""
    text = text.strip()
    if text.startswith("[") and text.endswith("]"):
        text = text[1:-1]
    items, depth = [""], 0
    for piece in re.findall(f"{_QUOTED}|.", text, re.DOTALL):
        depth += (piece in ("(", "[", "{")) - (piece in (")", "]", "}"))
        if piece == "," and depth == 0:
            items.append("")
        else:
            items[-1] += piece
    return [item.strip() for item in items if item.strip()]


def map_leaves(function: Any, value: Any) -> Any:
    """Applies `function` to everything in `value` that is not a list, tuple or dict."""
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map_leaves(function, item) for item in value)
    if isinstance(value, dict):
        return {map_leaves(function, key): map_leaves(function, item) for key, item in value.items()}
    return function(value)


def leaves(value: Any) -> list[Any]:
    found: list[Any] = []
    map_leaves(found.append, value)
    return found


def format_value(value: Any) -> str:
    """Gin text that parses back to `value`."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{format_value(key)}: {format_value(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        items = ", ".join(map(format_value, value))
        return f"[{items}]" if isinstance(value, list) else f"({items}{',' if len(value) == 1 else ''})"
    if isinstance(value, float) and math.isinf(value):
        return "1e999" if value > 0 else "-1e999"
    return str(value) if isinstance(value, Reference | Macro) else repr(value)


def as_plain(value: Any) -> Any:
    """Keeps a number, a string or None, and turns anything else into gin text."""
    return value if value is None or isinstance(value, int | float | str) else format_value(value)
