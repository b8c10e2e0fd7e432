"""Folder names made from what users typed."""

import hashlib
import re
from collections.abc import Iterable

_MAX_LENGTH = 100


def folder_name(parts: Iterable[str]) -> str:
    """A readable name that is safe on any file system. If characters are dropped, a hash keeps it unique."""
    typed = "_".join(parts)
    name = re.sub(r"[^a-z0-9_.=-]+", "-", typed.lower()).strip("-.")
    if name == typed and len(name) <= _MAX_LENGTH:
        return name
    return f"{name[:_MAX_LENGTH]}_{hashlib.sha256(typed.encode()).hexdigest()[:6]}"
