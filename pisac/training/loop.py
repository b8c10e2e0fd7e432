"""The training loop: collect, update, and call the hooks that are due. It knows no loss and no file."""

from collections.abc import Iterator

from pisac.data.batch import Batch
from pisac.hooks import Hook
from pisac.training.plan import falls_on
from pisac.training.run import Run


def run_to_end(run: Run, batches: Iterator[Batch]) -> None:
    """Runs from `run.position` on. At each `pause`, the run can be saved and later continued."""
    while True:
        _call_due_hooks(run)
        if run.finished:
            return
        run.pause()
        if run.update_is_due:
            run.update(next(batches))
        else:
            run.position.agent_steps += 1
            run.source.collect(run)


def _call_due_hooks(run: Run) -> None:
    """Calls the hooks that are due, in order. One may end the run and so make earlier ones due again."""
    for name, hook in run.hooks.items():
        step = _due_step(run, hook)
        if step is not None and run.position.fired.get(name) != step:
            hook(run)
            run.position.fired[name] = step
            return _call_due_hooks(run)


def _due_step(run: Run, hook: Hook) -> int | None:
    """The update or agent step at which the run stands, if the hook is due there."""
    if hook.every_updates or not run.plan.agent_steps:
        step = run.position.gradient_steps
        due = falls_on(step, hook.every_updates)
    else:
        step = run.position.agent_steps
        # An agent step's hooks wait for its updates.
        due = falls_on(step, hook.every_frames, run.settings.action_repeat) and not run.update_is_due
    return step if due or (hook.at_end and run.finished) else None
