"""Presets that are stacked give the experiment that their names ask for."""

import itertools

import pytest

from pisac.config import registry, sources
from pisac.core.types import Spaces
from pisac.errors import InputError
from pisac.storage.run_dir import RunDir
from pisac.training import build, start


def in_force(configs, *assignments, task="cartpole-swingup", frames=None):
    with registry.activate(sources.from_command(task, configs, assignments, 0, frames)) as active:
        return active.settings


def names(parts):
    return [(part[0] if isinstance(part, tuple) else part).__name__ for part in parts]


@pytest.mark.parametrize(("preset", "objective"), [("spr", "SPR"), ("curl", "CURL")])
def test_a_preset_that_adds_an_objective_keeps_the_others_in_any_order(preset, objective):
    for configs in itertools.permutations(["tuned", preset]):
        assert names(in_force(configs).objectives) == ["RewardPrediction", objective]


def test_lists_of_parts_grow_with_plus_equals_in_files_and_on_the_command_line(tmp_path):
    (tmp_path / "a.gin").write_text("train_eval.objectives += [@InverseDynamics]\ntrain_eval.hooks+=[@Resets]")
    typed = ("objectives += [(@RewardPrediction, 2)]", "augmentations+=[@Cutout]")
    settings = in_force(["tuned", str(tmp_path / "a.gin")], *typed)
    assert names(settings.objectives) == ["InverseDynamics", "RewardPrediction"] and settings.objectives[1][1] == 2
    assert (names(settings.hooks), names(settings.augmentations)) == (["Resets"], ["RandomShift", "Cutout"])
    assert names(in_force(["ppo"], "augmentations+=[@Intensity]").augmentations) == ["Intensity"]
    assert names(in_force(["tuned"], "objectives=[@CURL]").objectives) == ["CURL"]
    with pytest.raises(InputError, match=r"\+="):
        in_force([], "batch_size+=1")


@pytest.mark.parametrize("size", ["paper", "cpu", "tuned", "long", "debug"])
def test_ppo_gets_no_shifts_in_any_order(size):
    for configs in itertools.permutations([size, "ppo"]):
        settings = in_force(configs)
        assert (settings.image_aug_type, settings.augmentations) == (None, None)


@pytest.mark.parametrize("size", ["paper", "cpu", "tuned", "long", "debug"])
def test_every_sizes_batches_fill_ppos_rollouts_and_recurrents_sequences(size):
    with registry.activate(sources.from_command("cartpole-swingup", [size, "ppo"])) as active:
        batch_size = active.settings.batch_size
        assert active.value_of("pisac.agents.PPO.rollout_steps") % batch_size == 0
        assert batch_size % active.value_of("pisac.agents.Recurrent.length") == 0


def test_svea_and_drq_change_the_agent_or_are_refused():
    def views(*configs, task="cartpole-swingup"):
        config = sources.from_command(task, ["debug", *configs], ["learn_ceb=False", "num_envs=1"])
        with start.prepare(RunDir("unused"), config) as made:
            return made.learner.agent.views

    assert "x0_strong" in views("dqn", "svea", task="gym:CartPole-v1")
    with pytest.raises(InputError, match="this agent does not use them"):
        views("ppo", "svea")
    with pytest.raises(InputError, match="changes only SAC"):
        views("drqv2", "drq")


@pytest.mark.parametrize(
    ("preset", "budgets", "halfway", "last"),
    [
        ("cpu", ["num_frames=50000", "num_frames=500000"], 1, 0.2),
        ("tuned", ["num_frames=50000", "num_frames=500000"], 1, 0.2),
        ("ppo", ["num_frames=20000", "num_frames=200000"], 1 - 0.98 * 25 / 75, 0.02),
        ("offline", ["num_updates=1000", "num_updates=80000"], 1 - 0.95 * 12.5 / 62.5, 0.05),
    ],
)
def test_shipped_schedules_follow_the_budget(preset, budgets, halfway, last):
    for budget in budgets:
        typed = [budget, "learn_ceb=False", *(["episodes=data"] if preset == "offline" else [])]
        with registry.activate(sources.from_command("cartpole-swingup", [preset], typed, 0)) as active:
            model = build.model(active.settings, Spaces([-1], [1]))
        rate = model.learner.optimizers["actor"].learning_rate
        factors = [float(rate(int(share * model.plan.updates)) / rate(0)) for share in (0.5, 1)]
        assert factors == pytest.approx([halfway, last], abs=0.002)


@pytest.mark.parametrize("assignment", ["n_step=1", "n_step=5", "frame_stack=1", "frame_shape=(40, 40, 1)"])
def test_tuned_takes_other_returns_stacks_and_channels(assignment):
    with registry.activate(sources.from_command("cartpole-swingup", ["tuned"], [assignment], 0)) as active:
        assert "CEB" in build.model(active.settings, Spaces([-1], [1])).learner.objectives


def test_the_authors_gin_file_has_the_authors_budget():
    assert in_force([sources.RELEASE_CONFIG]).agent_steps == 1_000_000


@pytest.mark.parametrize(
    ("task", "noise_steps", "n_step", "batch_size"),
    [
        ("cartpole-swingup", 100_000, 3, 256),
        ("walker-walk", 100_000, 1, 512),
        ("cheetah-run", 500_000, 3, 256),
        ("walker-run", 500_000, 1, 512),
        ("humanoid-walk", 2_000_000, 3, 256),
    ],
)
def test_drqv2_has_its_authors_values_for_each_task(task, noise_steps, n_step, batch_size):
    with registry.activate(sources.from_command(task, ["drqv2"])) as active:
        s = active.settings
        assert (s.replay_buffer_capacity, s.n_step, s.batch_size) == (1_000_000, n_step, batch_size)
        assert active.value_of("pisac.agents.DrQV2.noise_steps") == noise_steps


def test_spr_has_its_authors_weight_on_one_less_the_cosine():
    assert in_force(["spr"]).objectives[0][1] == 5 * 2


@pytest.mark.parametrize(
    ("assignments", "cancelled"),
    [
        (["SPR.weight=3"], True),
        (["SPR.weight=3", "shared_encoder_pass=True"], False),
        (["SPR.weight=3", "shared_encoder_pass=True", "agent_gradient_ratio=1"], True),
        (["SPR.weight=3", "learn_ceb=True"], False),
        (["SacAgent.actor_loss_weight=3"], True),
    ],
)
def test_a_weight_that_adam_cancels_is_said_to_have_no_effect(assignments, cancelled):
    typed = [*assignments, "SPR.horizon=1", "use_tf_functions=False"]
    with start.prepare(RunDir("unused"), sources.from_command("cartpole-swingup", ["debug", "spr"], typed)) as made:
        assert any("weight has no effect" in warning for warning in start.warnings_of(made)) == cancelled


def test_each_preset_is_in_one_group():
    assert sorted(itertools.chain(*sources.PRESET_GROUPS.values())) == list(sources.presets())
