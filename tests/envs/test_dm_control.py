import functools
import os
import subprocess
import sys

import numpy as np
import pytest
from helpers import pisac_command
from PIL import Image
from tf_agents.environments import utils

from pisac.config import tasks
from pisac.envs import distractors, dm_control_env, renderer
from pisac.errors import RunFailed

SMALL = {"frame_shape": (24, 24, 3), "render_quality": "plain"}


def play(environment, steps=None):
    generator, spec = np.random.default_rng(0), environment.action_spec()
    history = [environment.reset()]
    while not history[-1].is_last() and len(history) - 1 != steps:
        history.append(environment.step(generator.uniform(spec.minimum, spec.maximum, spec.shape).astype(np.float32)))
    return history


def test_the_task_table_is_the_suites():
    from dm_control import suite

    assert sorted(tasks.SUITE_TASKS) == sorted(f"{domain}-{task}" for domain, task in suite.ALL_TASKS)


def test_the_cheetah_loads_without_a_warning_from_mujoco(caplog):
    dm_control_env.load("cheetah", "run", **SMALL).reset()
    assert not caplog.records


def test_it_is_a_valid_tf_agents_environment():
    environment = dm_control_env.load("quadruped", "walk", episode_length=8, **SMALL)
    utils.validate_py_environment(environment, episodes=2)
    assert environment.action_spec().maximum.max() == pytest.approx(1.1)


def test_the_repeat_sums_rewards_and_stops_at_the_time_limit_in_every_episode():
    repeated = dm_control_env.load("cartpole", "balance", action_repeat=7, **SMALL)
    single = dm_control_env.load("cartpole", "balance", action_repeat=1, frame_shape=(8, 8, 3), render_quality="plain")
    for _ in range(2):
        repeated.reset(), single.reset()
        steps = [repeated.step(np.float32([0.1])) for _ in range(143)]
        frames = [single.step(np.float32([0.1])).reward for _ in range(1000)]
        assert [step.is_last() for step in steps] == [False] * 142 + [True]
        assert steps[-1].discount == 1
        np.testing.assert_allclose(
            [step.reward for step in steps], np.add.reduceat(frames, range(0, 1000, 7)), rtol=1e-5
        )


def test_the_stack_is_oldest_first_and_starts_with_one_image_repeated():
    first, second, third = (step.observation for step in play(dm_control_env.load("walker", "walk", **SMALL), 2))
    np.testing.assert_array_equal(first, np.tile(first[..., :3], 3))
    np.testing.assert_array_equal(third[..., :6], second[..., 3:])
    assert not np.array_equal(third[..., 6:], third[..., 3:6])


def test_full_quality_is_dm_controls_own_picture_and_grayscale_has_the_usual_weights():
    colour = dm_control_env.load("cheetah", "run", frame_stack=1)
    grey = dm_control_env.load("cheetah", "run", frame_shape=(84, 84, 1), frame_stack=1, grayscale=True)
    image = colour.reset().observation
    np.testing.assert_array_equal(image, colour.simulator._physics.render(84, 84, 0))
    np.testing.assert_allclose(grey.reset().observation[..., 0], image @ [0.299, 0.587, 0.114], atol=0.51)


def test_an_episode_depends_on_its_seed_and_not_on_the_episodes_before():
    used, fresh = (dm_control_env.load("reacher", "easy", **SMALL) for _ in range(2))
    other = play(used, 5)[-1].observation
    used.seed(7), fresh.seed(7)
    ending = play(used, 5)[-1].observation
    np.testing.assert_array_equal(ending, play(fresh, 5)[-1].observation)
    assert not np.array_equal(ending, other)


def test_a_physics_error_ends_its_episode_like_a_time_limit_and_five_in_a_row_end_the_run():
    environment = dm_control_env.load("cartpole", "swingup", **SMALL)

    def break_an_episode():
        environment.reset()
        environment.simulator._physics.data.qvel[:] = np.nan
        return environment.step(np.float32([0]))

    for _ in range(4):
        step = break_an_episode()
        assert step.is_last() and step.discount == 1 and step.observation.any()
    with pytest.raises(RunFailed, match="5 episodes in a row"):
        break_an_episode()


@pytest.mark.parametrize("kind", ["colors", "camera", "noise", "background", "camera+colors"])
def test_a_distractor_changes_the_looks_repeatably_and_not_the_physics(kind):
    plain, first, second = (
        play(dm_control_env.load("walker", "walk", distractor=k, **SMALL), 6) for k in (None, kind, kind)
    )
    assert [step.reward for step in first] == [step.reward for step in plain]
    np.testing.assert_array_equal(first[-1].observation, second[-1].observation)
    assert np.abs(first[-1].observation.astype(int) - plain[-1].observation).mean() > 1


def first_image(**options):
    return dm_control_env.load("cartpole", "swingup", frame_stack=1, **SMALL, **options).reset().observation.astype(int)


def test_strength_scales_every_distractor_from_no_change_upwards():
    changes = [first_image(distractor="colors+camera+noise+background", distractor_strength=s) for s in (0, 0.2, 1)]
    none, little, much = (np.abs(image - first_image()).mean() for image in changes)
    assert none < 0.01 and 2 < little < much / 2


def test_a_users_picture_covers_just_what_mujoco_calls_sky_and_floor(tmp_path):
    Image.new("RGB", (9, 5), (255, 0, 255)).save(tmp_path / "pink.png")
    distractor = functools.partial(distractors.Background, folder=str(tmp_path))
    environment = dm_control_env.load("walker", "walk", (48, 48, 3), 1, render_quality="plain", distractor=distractor)
    covered = (environment.reset().observation == (255, 0, 255)).all(axis=2)
    physics = environment.simulator._physics
    objects = physics.render(48, 48, 0, segmentation=True)[..., 0]
    np.testing.assert_array_equal(covered, np.isin(objects, [-1, physics.model.name2id("floor", "geom")]))
    assert 0.5 < covered.mean() < 0.99


def test_a_users_distractor_gets_the_strength_and_combines_with_ours():
    class Fog(distractors.Distractor):
        def edit_image(self, image):
            return image // int(self.strength)

    expected = first_image(distractor="colors", distractor_strength=2) // 2
    np.testing.assert_array_equal(first_image(distractor=("colors", Fog), distractor_strength=2), expected)


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"MUJOCO_GL": "egl", "PYOPENGL_PLATFORM": "osmesa"}, "disagrees"),
        ({"MUJOCO_GL": "nonsense"}, "apt-get install"),
    ],
)
def test_a_renderer_that_cannot_work_is_refused_with_the_fix(variables, message, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(renderer, "choose", renderer.choose.__wrapped__)  # Without its memory of the last answer.
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert pisac_command("train", "cartpole-swingup", "--config=debug", "--root_dir", tmp_path / "run") == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line and not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("first", ["tensorflow", "dm_control.suite"])
def test_the_renderer_is_found_whatever_was_imported_first(first):
    code = f"import {first}; from pisac.envs.dm_control_env import load"
    code += "; assert load('cartpole', 'swingup').reset().observation.std() > 5"
    variables = {name: value for name, value in os.environ.items() if name not in ("MUJOCO_GL", "PYOPENGL_PLATFORM")}
    result = subprocess.run([sys.executable, "-c", code], env=variables, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.slow
def test_plain_images_take_no_drawing_threads_unless_the_user_asks_and_look_the_same():
    if "llvmpipe" not in renderer.choose().name:
        pytest.skip("Only Mesa's software renderer has such threads.")
    code = f"""
import pathlib, zlib
from pisac.envs.dm_control_env import load
pixels = load('walker', 'walk', supersample=4, **{SMALL}).reset().observation
names = [path.read_text() for path in pathlib.Path('/proc/self/task').glob('*/comm')]
print(sum(name.startswith('llvmpipe') for name in names), zlib.crc32(pixels.tobytes()))
"""
    unset = {name: value for name, value in os.environ.items() if name != "LP_NUM_THREADS"} | {"PISAC_THREADS": "2"}
    default, asked = (
        subprocess.check_output([sys.executable, "-c", code], env=unset | variables, text=True).split()
        for variables in ({}, {"LP_NUM_THREADS": "3"})
    )
    assert (default[0], asked[0]) == ("0", "3")
    assert default[1] == asked[1]


def test_coarse_images_are_all_but_plain_ones():
    plain, coarse = (
        dm_control_env.load("walker", "walk", (40, 40, 3), render_quality=quality, supersample=2).reset().observation
        for quality in ("plain", "coarse")
    )
    assert 0 < np.abs(plain.astype(int) - coarse).mean() < 3
