"""`train_eval`, the Python entry to a run. Importing this module registers all of pisac's gin names."""

import os
from typing import Any

from pisac.config import registry
from pisac.storage.results import Results, load_results
from pisac.training import run


def train_eval(root_dir: str | os.PathLike, **settings: Any) -> Results:
    """Trains in `root_dir`, or continues the run that is there, and returns its results.

    Settings come from the caller's gin bindings and then from the keywords; gin is left as it was found.

    Raises:
        InputError: A setting or the folder was refused, and nothing was written.
        RunFailed: The run stopped on a fault. Its last checkpoint is intact.
        KeyboardInterrupt: SIGINT or SIGTERM came, and the run was saved.
    """
    run.train(root_dir, registry.from_caller(settings))
    return load_results(root_dir)
