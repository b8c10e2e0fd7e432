"""Hashes of what the paths in settings lead to, so that no path stands for its content."""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pisac.config.settings import is_train_eval
from pisac.config.sources import Config
from pisac.storage import media

_PICTURE_FOLDERS = ("Background.folder", "Overlay.folder")


def _hash_files(paths: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def of_settings(settings: dict[str, Any]) -> dict[str, str]:
    """A hash for each setting of a part that names a file or a folder of pictures, by key."""
    hashes = {}
    for key, value in settings.items():
        if not isinstance(value, str) or is_train_eval(key.rpartition(".")[0]) or len(value) > 255 or "\0" in value:
            continue
        path = Path(value).expanduser()
        if key.endswith(_PICTURE_FOLDERS):
            hashes[key] = _hash_files(media.find_pictures(path))
        elif key.endswith("ResNet18.weights") and path.is_dir():
            hashes[key] = _hash_files(sorted(path.glob("*.safetensors")))
        elif path.is_file():
            hashes[key] = _hash_files([path])
    return hashes


def of_config(config: Config) -> dict[str, str]:
    """The hashes of `of_settings`, and those of the modules in the config's folders. Imports nothing."""
    hashes = of_settings({binding.key: config.expand(binding.value) for binding in config.bindings})
    for statement in config.imports:
        name = statement.module.replace(".", "/")
        folders = (Path.cwd(), *config.folders)
        places = [folder / file for folder in folders for file in (f"{name}.py", f"{name}/__init__.py")]
        found = [path for path in places if path.is_file()]
        if found and not name.startswith("pisac/"):
            hashes[statement.module] = _hash_files(found[:1])
    return hashes
