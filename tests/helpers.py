"""Small models, batches and commands that many tests use."""

import collections
import contextlib
import csv
import dataclasses
import functools
import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
from tensorboard.plugins.hparams import metadata

from pisac import cli
from pisac.config import registry, sources
from pisac.core.types import Spaces
from pisac.data.batch import Batch
from pisac.training import build, start

REPOSITORY = Path(__file__).resolve().parents[1]
FIXTURES = REPOSITORY / "tests" / "fixtures"
TIMINGS = ("seconds", "frames_per_second")
# The replay wraps, and neither logs nor saves fall on the ends of episodes.
DEBUG_SETTINGS = ("replay_buffer_capacity=40", "checkpoint_env_interval=35", "debug_summaries=True")
SETTINGS_AS_FLAGS = tuple(f"--set={text}" for text in DEBUG_SETTINGS)
FAKE_TASK, QUICK_CONFIG = "gym:Slider-v0", REPOSITORY / "tests" / "quick.gin"
# The arguments of the `reference` run, and those of `quick_run`.
DEBUG = ("cartpole-swingup", "--config=debug", "--seed=3", *SETTINGS_AS_FLAGS)
QUICK = (FAKE_TASK, f"--config={QUICK_CONFIG}", "--seed=3", *SETTINGS_AS_FLAGS)
TimeStep = collections.namedtuple("TimeStep", "step_type reward discount observation")
TINY = """
random_seed=0
frame_shape=(16, 16, 3)
batch_size=8
conv_feature_dim=6
ceb_feature_dim=5
actor_fc_layers=(12,)
critic_joint_fc_layers=(12,)
encoders.FRNConv.filters=(4,)
encoders.FRNConv.strides=(2,)
encoders.FRNConv.kernels=(3,)
encoders.MVNormalDiagParamHead.fc_layers=(12,)
utils.SimpleDeconv.filters=(4, 4, 4, 9)
"""
# The networks of the oracle's fixtures.
TWO_LAYERS = (
    *("actor_fc_layers=(12, 12)", "critic_joint_fc_layers=(12, 12)", "MVNormalDiagParamHead.fc_layers=(12, 12)"),
    *("FRNConv.filters=(4, 4)", "FRNConv.strides=(2, 1)", "FRNConv.kernels=(3, 3)"),
)


@contextlib.contextmanager
def tiny_config(*assignments):
    with registry.activate(sources.from_command(None, [], [*TINY.strip().splitlines(), *assignments])) as active:
        yield active


def tiny_model(*assignments, minimum=(-1.0, -1.0), maximum=(1.0, 1.0), state_size=0, discrete=False, **more):
    with tiny_config(*assignments) as active:
        return build.model(active.settings, Spaces(minimum, maximum, state_size, int(discrete), **more))


def random_batch(model, seed=0, whole=None):
    """Rows that are not `whole` end after their first step."""
    generator, row = np.random.default_rng(seed), model.learner.row

    def draw(spec):
        if spec.dtype == tf.uint8:
            return generator.integers(0, 256, spec.shape, np.uint8)
        if spec.dtype == tf.int32:
            return np.arange(spec.shape[0], dtype=np.int32)
        return np.ones(spec.shape, bool) if spec.dtype == tf.bool else generator.random(spec.shape, np.float32)

    batch = Batch(row, **tf.nest.map_structure(draw, row.spec(row.rows)))
    if whole is not None:
        batch.inside[:, 1:] = np.array(whole, bool)[:, None]
    return batch


def with_steps(batch, images=None, inside=None, **fields):
    """The batch with these values [B, T, ...] at the start of each field's window. [B] stands for [B, 1]."""
    window = {name: values.copy() for name, values in batch.window.items()}
    for name, values in fields.items():
        values = np.float32(values).reshape(len(values), -1, *window[name].shape[2:])
        window[name][:, : values.shape[1]] = values
    if inside is not None:
        inside = np.pad(inside, [(0, 0), (0, batch.inside.shape[1] - inside.shape[1])])
    inside = batch.inside if inside is None else inside
    return dataclasses.replace(batch, window=window, images=images or batch.images, inside=inside)


def train(folder, *assignments, configs=(QUICK_CONFIG,), task=FAKE_TASK, seed=3, **keywords):
    """`quick_run`'s command with more settings, in this process."""
    config = sources.from_command(task, map(str, configs), [*DEBUG_SETTINGS, *assignments], seed)
    start.train(folder, config + sources.plain("test", **keywords))
    return folder


train_debug = functools.partial(train, configs=("debug",), task="cartpole-swingup")  # The same for `reference`.


FROM_STATE = """
action_repeat=1
frame_stack=1
num_frames=200
initial_collect_steps=50
batch_size=32
conv_feature_dim=8
ceb_feature_dim=8
MLP.fc_layers=(16,)
MVNormalDiagParamHead.fc_layers=(16,)
actor_fc_layers=(32,)
critic_joint_fc_layers=(32,)
log_env_interval=25
frames_per_eval=0
num_eval_episodes=6
"""


def train_from_state(folder, task, *assignments, configs=()):
    """A short run on one of the tasks in fields.py, or on one that is named with its family."""
    task = task if ":" in task else f"gym:fields:{task}-v0"
    settings = [*FROM_STATE.strip().splitlines(), *assignments]
    start.train(folder, sources.from_command(task, ["state", *map(str, configs)], settings, seed=3))
    return folder


def record(folder):
    return json.loads((folder / "run.json").read_text())


def wait_until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.005)


def command(*arguments):
    return [sys.executable, "-m", "pisac", *map(str, arguments)]


def run_command(*arguments, **options):
    return subprocess.run(command(*arguments), capture_output=True, text=True, timeout=600, **options)


def rows(path):
    """A log's rows without the columns that hold timings."""
    with path.open(newline="") as file:
        return [{key: value for key, value in row.items() if key not in TIMINGS} for row in csv.DictReader(file)]


def board_points(folder):
    """Every (tag, step) in a run's event files, in order."""
    return [
        (value.tag, event.step)
        for path in sorted(folder.glob("events.out.tfevents.*"))
        for event in LegacyEventFileLoader(str(path)).Load()
        for value in event.summary.value
    ]


def hparams_session(folder):
    """The run's row in TensorBoard's HParams tab."""
    events = LegacyEventFileLoader(str(min(folder.glob("events.out.tfevents.*")))).Load()
    start = next(v for event in events for v in event.summary.value if v.tag == metadata.SESSION_START_INFO_TAG)
    return metadata.parse_session_start_info_plugin_data(start.metadata.plugin_data.content)


def outputs(folder):
    """What must not depend on how often a run was stopped."""
    return {
        "eval": rows(folder / "eval.csv"),
        "train": rows(folder / "train.csv"),
        "board": sorted(point for point in board_points(folder) if "_vs_Seconds" not in point[0]),
        "media": {path.name: path.read_bytes() for name in ("images", "videos") for path in folder.glob(f"{name}/*")},
        "snapshots": sorted(path.name for path in (folder / "snapshots").iterdir()),
    }


def pisac_command(*arguments):
    """In this process."""
    return cli.main(list(map(str, arguments)))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def make_run(folder, seed, returns, task="cartpole-swingup", variant=None, grid=None, lines="", **settings):
    """The files that a report reads. Each evaluation has two episodes, 1 below and 1 above its mean."""
    folder.mkdir(parents=True)
    facts = {"format_version": 1, "status": "running", "task": task, "seed": seed, "variant": variant, "grid": grid}
    (folder / "run.json").write_text(json.dumps(facts))
    settings["random_seed"] = seed
    (folder / "config.gin").write_text(
        lines + "".join(f"train_pisac.train_eval.{k} = {v!r}\n" for k, v in settings.items())
    )
    episodes = [f"{f},0,0,{e},{mean - 1 + 2 * e},{f / 10 + seed}\n" for f, mean in returns.items() for e in (0, 1)]
    (folder / "eval.csv").write_text(
        "frames,agent_steps,gradient_steps,episode,return,seconds\n" + "".join(episodes) + "99999999,0,"
    )
