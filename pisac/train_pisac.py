"""`train_eval`, the Python entry to a run. Importing this module registers all of pisac's gin names."""

import os
from collections.abc import Sequence
from typing import Any

from pisac.config import registry, sources
from pisac.storage.results import Results, load_results
from pisac.training import start


def train_eval(
    root_dir: str | os.PathLike,
    *,
    task: str | None = None,
    configs: Sequence[str | os.PathLike] | str = (),
    **settings: Any,
) -> Results:
    """Trains in `root_dir`, or continues the run that is there, and returns its results.

    Settings come from the `task`'s file, the presets and gin files in `configs`, the caller's gin bindings, and then
    the keywords. With a task, that is `pisac train`. Gin is left as it was found.

    Raises:
        InputError: A setting or the folder was refused, and nothing was written.
        RunFailed: The run stopped on a fault. Its last checkpoint is intact.
        KeyboardInterrupt: SIGINT or SIGTERM came, and the run was saved.
    """
    config = sources.from_command(None, map(str, [configs] if isinstance(configs, str) else configs))
    config += registry.from_caller() + registry.from_keywords("train_eval()", settings)
    config.check_plain_settings()
    start.train(root_dir, config if task is None else sources.for_task(task, config))
    return load_results(root_dir)
