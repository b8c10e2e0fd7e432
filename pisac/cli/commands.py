"""What each `pisac` command does. Heavy modules are imported late, so that help and refusals come at once."""

import functools
import shlex
import textwrap
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from pisac import launch, naming
from pisac.config import sources, syntax, tasks, values
from pisac.config.settings import FIELDS, changes_learning
from pisac.errors import InputError, announce
from pisac.storage.run_dir import RunDir, find_runs

RUNS = Path("runs")


def _default_folder(first: str, arguments: Namespace, lengths: Sequence[str] = ()) -> Path:
    """A run's folder, named after its command. Budget and logging are left out, so changing them continues it."""
    bindings = [binding for text in arguments.set for binding in sources.from_assignment(text).bindings]
    bindings = [binding for binding in bindings if binding.argument not in lengths]
    return RUNS / naming.folder_name(
        [
            first,
            *(sources.config_name(sources.find_config(name)) for name in arguments.config),
            *(f"{b.argument}={str(b.value).lower()}" for b in bindings if changes_learning(b.key)),
            *([] if arguments.seed is None else [f"seed{arguments.seed}"]),
        ]
    )


def train(arguments: Namespace) -> None:
    """Train on one task. The same command again continues the run."""
    task = arguments.task
    if task is None:
        named = sources.from_command(None, arguments.config, arguments.set)
        if not named.find("domain_name"):
            raise InputError("Name a task, as in `pisac train cartpole-swingup`. `pisac list` shows them all.")
        task = tasks.join_task(named.get("domain_name"), named.get("task_name"))
    config = sources.from_command(task, arguments.config, arguments.set, arguments.seed, arguments.frames)
    name = "-".join(tasks.split_task(task))
    if arguments.episodes:
        config += sources.plain("--episodes", episodes=str(arguments.episodes))
        name += f"-from-{arguments.episodes.resolve().name}"
    launch.train(arguments.root_dir or _default_folder(name, arguments), config)


def pretrain(arguments: Namespace) -> None:
    """Train the representation alone, from stored episodes."""
    config = sources.from_command(None, arguments.config, arguments.set, arguments.seed)
    launch.load_tensorflow()
    from pisac.storage import results
    from pisac.training import offline, pretraining, start

    name = f"pretrain-{arguments.episodes.resolve().name}"
    root_dir = arguments.root_dir or _default_folder(name, arguments, pretraining.Pretraining.length_settings)
    episodes = offline.survey(arguments.episodes)
    start.train(root_dir, offline.fit_config(config, episodes), functools.partial(pretraining.Pretraining, episodes))
    log = results.load_results(root_dir).train
    print(f"Held-out loss: {log['HeldOut/Loss'][-1]:.4f} after {log['gradient_steps'][-1]:,.0f} updates")
    print(f"Start a run from it with --set {shlex.quote(f'init_encoder_from={root_dir}')}")


def sweep(arguments: Namespace) -> int:
    """Run tasks × variants × grid × seeds, or search for settings. The same command again continues them."""
    from pisac.sweep import director, points, search, space

    a, runs = arguments, points.from_arguments(arguments)
    file = points.read_file(a.file) if a.file else {}
    dimensions, trials = space.parse([*file.get("search", []), *a.search]), a.trials or file.get("trials")
    if not dimensions and not trials:
        return director.run(runs, a.jobs, a.dask, a.index, a.dry_run)
    if not dimensions or not trials:
        raise InputError("A search needs both --search and --trials, as in --search 'gamma=[0.9, 0.99]' --trials 10.")
    if a.index is not None or len({point.variant for point in runs}) > 1 or runs[0].grid:
        raise InputError("A search takes one variant at most, and no --grid or --index. Put choices into --search.")
    return search.run(runs, dimensions, trials, a.jobs, a.dask, a.dry_run)


def report(arguments: Namespace) -> None:
    """Make curves, tables and statistics from folders of runs."""
    announce("Reading the runs and drawing the figures")
    from pisac.report import page

    a = arguments
    print(f"Report: {page.write(a.folders, a.out, a.baselines, a.metric, a.at, a.rename)}")


def _runs_in(folders: Sequence[Path]) -> list[Path]:
    """Each folder that is a run, and the runs under the others."""
    found = [run for folder in folders for run in ([folder] if RunDir(folder).record.exists() else find_runs([folder]))]
    if not found:
        raise InputError(f"{folders[0]} is not a run folder: it has no run.json, and no run lies under it.")
    return list({run.resolve(): run for run in found}.values())


def _start_tensorflow(run: Path, quiet: bool = False) -> None:
    """Loads TensorFlow with the run's own thread count, on which its numbers depend."""
    threads = RunDir(run).read_record()["threads"]
    launch.load_tensorflow(quiet)
    from pisac.training import runtime

    runtime.start(threads)


def evaluate(arguments: Namespace) -> int:
    """Evaluate runs or sweeps, as they were trained or under other conditions. Results are kept for `report`."""
    from pisac.analysis import conditions

    a = arguments
    if a.watch and (a.snapshot is not None or a.video or a.out):
        raise InputError("--watch evaluates every snapshot into the run. Leave out --snapshot, --video and --out.")
    if a.video and a.video.suffix.lower() != ".gif":
        raise InputError(f"--video writes a GIF. Name it {a.video.stem}.gif.")
    values.check("--episodes", a.episodes or 1, values.Size)
    chosen = [conditions.Condition(kind, tuple(a.config), tuple(a.set)) for kind in a.distractor or [None]]
    for condition in chosen:
        condition.config()
    request, runs = conditions.Request(chosen, a.snapshot, a.episodes, a.seed, a.out, a.trust), _runs_in(a.runs)
    if (a.watch or a.video) and len(runs) * len(chosen) > 1:
        raise InputError("--watch and --video take one run and one condition.")
    if len(runs) > 1:
        return conditions.evaluate_runs(
            [run for run in runs if RunDir(run).read_record()["kind"] != "pretrain"], request, a.jobs
        )
    folder = RunDir(runs[0])
    conditions.check_has_policy(folder)
    for condition in chosen:
        if not (a.watch or a.video) and (done := request.done(folder, condition)):
            print(conditions.describe(folder, done.frames, done.values, condition))
            continue
        _start_tensorflow(folder.root)
        from pisac.analysis import playback

        if a.watch:
            playback.watch(folder, request, condition)
        else:
            playback.once(folder, request, condition, a.video)
    return 0


def inspect(arguments: Namespace) -> None:
    """Write a page that shows what a run's encoder has learned, or several runs' side by side."""
    from pisac.analysis import conditions

    runs, condition = _runs_in(arguments.runs), conditions.Condition(arguments.distractor)
    condition.config()
    _start_tensorflow(runs[0])
    from pisac.analysis import inspection

    print(f"Page: {inspection.write(runs, arguments.out, arguments.snapshot, condition, arguments.trust)}")


def export(arguments: Namespace) -> None:
    """Write the policy and the encoder as SavedModels, or in ONNX."""
    _start_tensorflow(arguments.run, quiet=True)
    from pisac.analysis import export as exporting

    a = arguments
    manifest = exporting.write(a.run, a.out, a.snapshot, a.trust, onnx=a.format == "onnx")
    print(f"Exported. {manifest} says how to make the inputs.")


def doctor(arguments: Namespace) -> int:
    """Check this machine, and say how to mend what is wrong."""
    import pisac.cli.doctor as checkup

    return checkup.run()


def bench(arguments: Namespace) -> None:
    """Measure how fast a config trains on this machine."""
    config = sources.from_command(arguments.task, arguments.config, arguments.set)
    launch.load_tensorflow()
    import pisac.cli.bench as benchmark

    benchmark.run(config)


def _list_files(title: str, files: dict[str, Path]) -> None:
    """Prints each file's name beside its first line, which is a comment."""
    print(f"{title}:")
    for name, path in files.items():
        print(f"  {name:<16}{path.read_text('utf-8').splitlines()[0].removeprefix('# ')}")


def list_names(arguments: Namespace) -> None:
    """List tasks, presets and sweeps, or the settings."""
    if arguments.what in (None, "tasks"):
        print("Tasks (* has the paper's settings; gym:ID takes a Gymnasium task, and pettingzoo:MODULE a team's):")
        names = " ".join(
            f"{task}*" if sources.task_file(task) else task for task in [*tasks.SUITE_TASKS, *tasks.TASKS_FROM_STATE]
        )
        print(textwrap.fill(names, 100, initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False))
    if arguments.what in (None, "presets"):
        print("Presets. Start with --config cpu or tuned, and stack any of the others on a size.")
        for group, names_in_group in sources.PRESET_GROUPS.items():
            _list_files(group, {name: sources.presets()[name] for name in names_in_group})
    if arguments.what in (None, "sweeps"):
        _list_files("Sweeps", sources.sweeps())
    if arguments.what == "settings":
        for name, field in FIELDS.items():
            print(f"{name} = {syntax.format_value(field.default)}\n    {field.metadata['doc']}")
