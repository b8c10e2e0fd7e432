"""The command that began a run continues it, whatever has become of its presets and of the files that it names."""

import shutil

import pytest
from helpers import FIXTURES, outputs, pisac_command, record, rows, train
from PIL import Image

import pisac
from pisac.config import sources
from pisac.errors import InputError
from pisac.storage.run_dir import RunDir
from pisac.training import continuation

FORMAT_2_COMMAND = """
train gym:CartPole-v1 --config=dqn --seed=0 --set=frame_shape=(12,12,3) --set=ReluConv.filters=[2]
--set=ReluConv.strides=[3] --set=critic_joint_fc_layers=[8] --set=conv_feature_dim=4 --set=learn_ceb=False
--set=batch_size=4 --set=initial_collect_steps=40 --set=num_eval_episodes=2 --set=log_env_interval=20
"""


@pytest.fixture
def changed_presets(tmp_path, monkeypatch):
    """`debug` has another discount, as after an upgrade."""
    presets = shutil.copytree(sources.PRESETS, tmp_path / "presets")
    with (presets / "debug.gin").open("a") as file:
        file.write("train_pisac.train_eval.gamma = 0.5\n")
    return lambda: monkeypatch.setattr(sources, "PRESETS", presets)


def test_a_run_whose_preset_has_changed_goes_on_with_its_stored_settings(quick_run, changed_presets, tmp_path, capsys):
    folder = train(tmp_path / "run", "num_frames=600")
    changed_presets()
    with pytest.raises(InputError, match="gamma was 0.99 and is now 0.7"):
        train(folder, "gamma=0.7")
    train(folder)
    assert [rows(folder / log) for log in ("train.csv", "eval.csv")] == [
        outputs(quick_run)[log] for log in ("train", "eval")
    ]
    assert "It keeps its stored settings: gamma=0.99 (now 0.5)" in capsys.readouterr().err


def test_a_run_of_format_2_opens_and_its_first_command_extends_it(tmp_path, capsys):
    folder = shutil.copytree(FIXTURES / "format_2", tmp_path / "run")
    assert pisac_command("eval", folder) == 0
    assert f"return {pisac.load_results(folder).final_return:.3f}" in capsys.readouterr().out
    earlier = rows(folder / "train.csv")
    assert pisac_command(*FORMAT_2_COMMAND.split(), "--root_dir", folder, "--frames=100") == 0
    assert "epsilon_steps=6000 (now '25%')" in capsys.readouterr().err
    *kept, added = rows(folder / "train.csv")
    # Its five updates follow agent steps 84 to 100, and ε falls by 0.95 over the stored 6,000 steps.
    assert kept == earlier and float(added["DQN/epsilon"]) == pytest.approx(1 - 0.95 * 92 / 6000)


def test_the_first_releases_cpu_command_keeps_the_recipe_that_its_run_stored():
    folder = RunDir(FIXTURES / "format_1_logs" / "cartpole-swingup_pisac_seed10")
    today = sources.from_command("cartpole-swingup", ["cpu"], seed=10)
    kept, _ = continuation.with_stored_settings(folder, record(folder.root), continuation.describe(today), today)
    for name, stored in {"batch_size": 128, "frame_shape": (32, 32, 3), "replay_group_size": 1}.items():
        assert kept.get(name) == stored != today.get(name)


def test_an_extended_run_follows_its_new_budget_and_says_so(tmp_path):
    for frames in (400, 800):
        train(tmp_path, "learn_ceb=False", "actor_lr_schedule='0:1:0_75%:0:0'", f"num_frames={frames}")
    # A row holds 25 updates. The rate fell to 0 at update 38 of 50, and falls again at update 112 of 150.
    rates = [float(row["LearningRates/Actor learning rate"]) / 3e-4 for row in rows(tmp_path / "train.csv")[2:]]
    assert rates == pytest.approx([1, 13 / 25, 1, 1, 12 / 25, 0])
    assert "follow a new budget from update 50 on" in " ".join(record(tmp_path)["warnings"])


@pytest.mark.slow
def test_pictures_that_a_setting_names_may_move_and_may_not_change(tmp_path):
    def extend(pictures, frames):
        overlay = ("augmentations=[@Overlay]", f"Overlay.folder={tmp_path / pictures}")
        return record(train(tmp_path / "run", "learn_ceb=False", *overlay, f"num_frames={frames}"))["frames"]

    (tmp_path / "here").mkdir()
    Image.new("RGB", (4, 4), "red").save(tmp_path / "here/a.png")
    extend("here", 220)
    (tmp_path / "here").rename(tmp_path / "there")
    assert extend("there", 240) == 240
    Image.new("RGB", (4, 4), "blue").save(tmp_path / "there/a.png")
    with pytest.raises(InputError, match="Overlay.folder leads to other files"):
        extend("there", 260)
