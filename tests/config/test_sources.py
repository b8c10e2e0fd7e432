import argparse
import math
import os
import tomllib

import gin
import pytest
from helpers import tiny_config

from pisac import machine
from pisac.config import registry, sources
from pisac.core.types import Spaces
from pisac.errors import InputError
from pisac.storage.run_dir import RunDir
from pisac.sweep import points
from pisac.training import build, runtime, start

RELEASE_STYLE = """
import gin.tf.external_configurables
import pisac.encoders
import pisac.sac_agent
import pisac.tanh_normal_projection_network

BETA = 0.1
train_pisac.train_eval.ceb_beta = %BETA
train_pisac.train_eval.e_ctor = @encoders.FRNConv
train_pisac.train_eval.normal_proj_net = @pisac.sac_agent.sac_normal_projection_net
train_pisac.train_eval.td_errors_loss_fn = @tf.math.squared_difference
train_pisac.train_eval.drivers_in_graph = True
encoders.FRNConv.output_tanh_activation = True
ceb_task.CEB.smooth_mode = 'bc'
pisac.sac_agent.SacAgent.heuristic_target_entropy_type = '-dim(A)'
pisac.tanh_normal_projection_network.TanhNormalProjectionNetwork.min_std = 0.01
dm_control_env.load.grayscale = False
BETA = 0.2
"""


def prepared(config):
    return start.prepare(RunDir("unused"), config)


def warnings_of(config):
    with prepared(config) as made:
        return start.warnings_of(made)


def test_settings_apply_in_the_documented_order(tmp_path):
    (tmp_path / "a.gin").write_text("include 'b.gin'\ntrain_eval.batch_size = 3\ntrain_eval.gamma = 0.5")
    (tmp_path / "b.gin").write_text("train_eval.batch_size = 2\ntrain_eval.initial_feature_step = 7")
    config = sources.from_command("walker-walk", [str(tmp_path / "a.gin")], ["gamma=0.25", "random_seed=1"], seed=9)
    names = ("action_repeat", "initial_feature_step", "batch_size", "gamma", "random_seed", "n_step")
    assert [config.get(name) for name in names] == [2, 7, 3, 0.25, 9, 1]


# Presets share a stack where they can, since each is traced.
STACKS = [
    ["paper", "release", "generative"],
    ["fast", "no_aug", "no_compression"],
    ["cpu", "drqv2", "svea"],
    ["tuned", "spr", "curl"],
    ["long"],
    ["debug", "sac_aug", "drq"],
    ["debug", "sac", "state"],
    ["debug", "offline"],
    ["dqn", "atari"],
    ["drqv2"],
    ["ppo"],
    ["debug", "recurrent"],
    ["debug", "pretrained"],
    ["qmix"],
    ["safe"],
    ["hiro"],
    ["slateq"],
]
TASKS_OF_PRESETS = {
    "atari": "gym:ALE/Pong-v5",
    "qmix": "pettingzoo:mpe2.simple_spread_v4",
    "safe": "gym:SafetyBallCircle-v0",
    "hiro": "gym:PointMaze_UMaze-v3",
    "slateq": "recsim:interest_evolution",
}


@pytest.mark.parametrize("configs", STACKS, ids="+".join)
def test_every_preset_builds_with_no_warning(configs, request):
    assert {name for stack in STACKS for name in stack} == sources.presets().keys()
    task = TASKS_OF_PRESETS.get(configs[-1], "cartpole-swingup")
    typed = [f"episodes={request.getfixturevalue('reference')}"] if "offline" in configs else []
    if "pretrained" in configs:
        typed = [f"ResNet18.weights={request.getfixturevalue('resnet_weights')}"]
    assert warnings_of(sources.from_command(task, configs, [*typed, "num_envs=1"])) == []


def test_the_task_files_are_the_papers_table():
    expected = {
        "cartpole-balance_sparse": (2, 1000, 5000),
        "finger-spin": (1, 10_000, 0),
        "cheetah-run": (4, 10_000, 10_000),
    }
    expected |= dict.fromkeys(["cartpole-swingup", "reacher-easy", "ball_in_cup-catch"], (4, 1000, 5000))
    expected |= dict.fromkeys(["walker-walk", "walker-stand", "hopper-stand"], (2, 10_000, 10_000))
    names = ("action_repeat", "initial_collect_steps", "initial_feature_step")
    files = sources.PRESETS.glob("tasks/*.gin")
    assert {file.stem: tuple(map(sources.from_command(file.stem).get, names)) for file in files} == expected


def test_any_other_suite_task_has_the_action_repeat_of_its_domain():
    expected = {"reacher-hard": 4, "acrobot-swingup": 4, "quadruped-walk": 2, "walker-run": 2, "finger-turn_easy": 2}
    assert {task: sources.from_command(task).get("action_repeat") for task in expected} == expected


@pytest.mark.parametrize("name", sources.sweeps())
def test_every_shipped_sweep_expands(name):
    flags = argparse.Namespace(file=name, root_dir=None, frames=None, seeds=None, first_seed=None)
    vars(flags).update({key: [] for key in ("task", "config", "set", "variant", "grid")})
    folders = [point.folder for point in points.from_arguments(flags)]
    written = tomllib.loads(sources.sweeps()[name].read_text())
    arms = 0
    for variant in written.get("variants", ["pisac"]):
        axes = [axis for key, axis in written.get("grid", {}).items() if key.rpartition(":")[0] in ("", variant)]
        arms += math.prod(map(len, axes))
    assert len(set(folders)) == len(folders) == len(written["tasks"]) * arms * written["seeds"]


def test_a_gin_file_in_the_releases_style_loads_and_reaches_every_part():
    config = sources.from_command("cartpole-swingup", ["debug"]) + sources.from_text(RELEASE_STYLE, "release.gin")
    with prepared(config) as made:
        assert (made.settings.ceb_beta, made.learner.agent.target_entropy) == (0.2, -1)
        assert [binding for binding in made.config.unread() if not binding.shipped] == []
    assert sources.find_config("pisac/config/pisac.gin") == sources.presets()["release"]


def test_bindings_without_effect_get_a_warning_each():
    typed = ["ceb_beta=0.5", "ceb_task.CEB.temperature=2", "num_env_steps=400", "other/FRNConv.padding=same"]
    warnings = warnings_of(sources.from_command("cartpole-swingup", ["debug", "sac_aug"], typed))
    assert len(warnings) == len(typed)
    for assignment in typed:
        assert any(assignment.partition("=")[0].rpartition("/")[2] in warning for warning in warnings)


@pytest.mark.parametrize(
    ("assignments", "message"),
    [
        (["batch_sise=3"], "Did you mean 'batch_size'"),
        (["encoders.FRNConv.filter=(1,)"], "Did you mean 'filters'"),
        (["encoders.FRNCov.filters=(1,)"], "Did you mean 'encoders.FRNConv'"),
        (["pisac.sac_agent.SacAgent.gamma=0.9"], "no setting 'gamma'"),
        (["dm_control_env.load.action_repeat=2"], "no setting 'action_repeat'"),
        (["e_ctor=@nothing"], "gin knows no 'nothing'"),
        (["gamma=%NOTHING"], "not defined"),
        (["batch_size=many"], "must be a whole number"),
        (["batch_size=true"], "must be a whole number"),
        (["batch_size=2.5"], "must be a whole number"),
        (["gamma=1.5"], "from 0 to 1"),
        (["feature_lr=1e999"], "must be a number"),
        (["ceb_task.CEB.smooth_mode=cb"], "'b' or 'bc'"),
        (["actor_lr_schedule=soon"], "malformed"),
        (["actor_kernel_init=gloro"], "no initialiser"),
        (["frame_shape=(4, 4, 3)"], "too small for convolution 2"),
        (["encoders.FRNConv.strides=(1,)"], "one entry per layer"),
        (["dm_control_env.load.grayscale=True"], "Grayscale images have 1 channel"),
        (["num_frames=100"], "ends before training starts.*Frames count the action repeat"),
        (["dm_control_env.load.episode_length=12"], "too short for the objectives"),
        (["e_head_ctor=None", "ceb_feature_dim=3"], "must equal"),
        (["b_ctor=@wide/FRNConv", "wide/FRNConv.filters=(9, 9)"], "enc_ema_tau=None"),
        (["replay_buffer_capacity=1e11", "num_frames=1e12"], r"needs about [\d,.]+ GB of memory, and there are"),
        (["batch_size=1e7"], r"GB for the batches \(batch_size\)"),
        (["dm_control_env.load.task_kwargs={'speed': 1}"], "unexpected keyword argument 'speed'"),
        (["SPR.weight=2"], "needs @SPR among"),
        (["distractor=colors+camra"], "Did you mean 'camera'"),
        (["inputs=state"], "decoders draw images"),
        (["agent_ctor=@Actor"], "Actor must subclass pisac.agents.interface.Agent"),
        (["hooks=[@Resets]", "Resets.groups=[critics]"], "Did you mean 'critic'"),
        (["augmentations=[@Overlay]", "Overlay.folder=nowhere"], "not a folder with pictures"),
        (["inputs=both", "dm_control_env.load.state_keys=[speed]"], "has position, velocity, and no 'speed'"),
        (["dm_control_env.load.camera_id=7"], "none of this task's cameras"),
        (["critic_joint_fc_layers=(16384, 16384, 16384)"], r"weight of shape \(16384, 16384\), and the limit is"),
        (["num_devices=64", "batch_size=64"], "Without them the limit is 8"),
        (["task_name=balance"], "but the task is cartpole-swingup"),
    ],
)
def test_bad_settings_are_refused_in_one_line_before_the_folder_is_made(assignments, message, tmp_path):
    with pytest.raises(InputError, match=message) as refusal:
        start.train(tmp_path / "run", sources.from_command("cartpole-swingup", ["debug"], assignments))
    assert "\n" not in str(refusal.value)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n\ntrain_eval.gamma 0.5", r"a\.gin, line 3: gin syntax error"),
        ("train_eval.frame_shape = (1, 2", r"a\.gin, line \d: gin syntax error"),
        ("include 'gone.gin'", r"line 1: the include 'gone\.gin'"),
        ("include 'b.gin'", r"circular include \(a.gin -> b.gin -> a.gin\)"),
        ("import no_such_module", "cannot import no_such_module"),
        ("A = %B\nB = %A\ntrain_eval.gamma = %A", "defined by itself"),
    ],
)
def test_a_bad_file_is_refused_with_its_line(text, message, tmp_path):
    (tmp_path / "a.gin").write_text(text)
    (tmp_path / "b.gin").write_text("include 'a.gin'")
    with (
        pytest.raises(InputError, match=message),
        registry.activate(sources.from_command(None, [str(tmp_path / "a.gin")])),
    ):
        pass


def test_a_containers_limits_count(tmp_path):
    (tmp_path / "memory.max").write_text("1000000\n")
    (tmp_path / "cpu.max").write_text("50000 100000\n")
    assert (machine.memory_bytes(tmp_path), machine.cores(tmp_path)) == (1_000_000, 1)


@pytest.mark.parametrize(("fast", "expected"), [(True, "bfloat16"), (False, "float32")])
def test_auto_precision_follows_the_hardware_and_then_the_run(fast, expected, monkeypatch):
    monkeypatch.setattr(machine, "cpu_has_bfloat16", lambda: fast)
    with tiny_config("precision=auto") as active:
        assert build.model(active.settings, Spaces([-1], [1])).learner.precision == expected
        assert build.model(active.settings, Spaces([-1], [1]), precision="float32").learner.precision == "float32"


@pytest.mark.parametrize(("repeat", "plan"), [(1, (4000, 4, 1)), (4, (1000, 1, 1)), (6, (667, 2, 3)), (8, (500, 1, 2))])
def test_collection_in_frames_is_the_same_at_any_action_repeat(repeat, plan):
    with tiny_config(f"action_repeat={repeat}", "initial_collect_frames=4000", "frames_per_update=4") as active:
        assert (active.settings.random_steps, *active.settings.round) == plan


def test_an_objectives_weight_has_a_plain_name():
    with tiny_config("objectives=[(@SPR, 2), @CURL]", "SPR.weight=1", "CURL.weight=0.5", "CEB.weight=3") as active:
        assert (
            "objectives = ((@pisac.ceb_task.CEB, 3.0), @pisac.objectives.SPR, (@pisac.objectives.CURL, 0.5))"
            in active.text()
        )


def test_a_quota_of_the_first_cgroup_version_counts(tmp_path):
    (tmp_path / "cpu.cfs_period_us").write_text("100000\n")
    for quota, expected in (("50000", 1), ("-1", len(os.sched_getaffinity(0)))):
        (tmp_path / "cpu.cfs_quota_us").write_text(quota)
        assert machine.cores(tmp_path) == expected


@pytest.mark.parametrize(
    ("visible", "cards"), [("1, 0", ["1", "0"]), ("0,7,1", ["0"]), ("GPU-bb", ["GPU-bb"]), ("none", []), ("", [])]
)
def test_only_real_cards_count_and_an_unused_one_is_told(visible, cards, tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: A (UUID: GPU-aa1)'; echo 'GPU 1: B (UUID: GPU-bb2)'")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert machine.gpus() == cards
    assert ["trains on the CPU" in warning for warning in runtime.warnings()] == [True] * bool(
        cards and not runtime.gpu_names()
    )


def test_gins_own_parser_takes_the_modules_that_the_authors_file_imports(monkeypatch):
    monkeypatch.setattr(gin.config, "_IMPORTS", set())
    with registry.activate(sources.Config()):
        gin.parse_config(["import pisac.sac_agent", "import pisac.tanh_normal_projection_network"])
        gin.parse_config("pisac.sac_agent.SacAgent.pessimism = 0")
        assert registry.from_caller().bindings[0].key == "pisac.sac_agent.SacAgent.pessimism"
