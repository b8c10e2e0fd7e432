import contextlib
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pisac import cli, naming
from pisac.errors import InputError
from pisac.sweep import points

FILE = """tasks = ["cartpole-swingup", "walker-walk"]
variants = ["pisac", "mine.gin"]
seeds = 2
[set]
encoders.FRNConv.filters = [8, 8, 8, 8]
image_aug_type = "none"
[grid]
ceb_beta = [0.01, 0.1]
"""


def expand(*arguments):
    return points.from_arguments(cli.make_parser().parse_args(["sweep", *map(str, arguments)]))


def test_a_file_and_flags_give_the_same_runs_with_seeds_outermost(tmp_path):
    (tmp_path / "mine.gin").write_text("train_eval.gamma = 0.5")
    (tmp_path / "sweep.toml").write_bytes(FILE.replace("\n", "\r\n").replace("seeds", "Seeds").encode("utf-8-sig"))
    flags = [
        "--task=cartpole-swingup",
        "--task=walker-walk",
        "--variant=pisac",
        f"--variant={tmp_path}/mine.gin",
        "--seeds=2",
    ]
    flags += ["--set=encoders.FRNConv.filters=[8, 8, 8, 8]", "--set=image_aug_type=none", "--grid=ceb_beta=[0.01, 0.1]"]
    runs = expand(tmp_path / "sweep.toml")
    assert runs == expand(*flags)
    assert [run.seed for run in runs] == [0] * 8 + [1] * 8
    assert runs[3].name == "cartpole-swingup_mine_ceb_beta=0.1_seed0"
    assert [runs[3].config().get(name) for name in ("gamma", "ceb_beta", "image_aug_type")] == [0.5, 0.1, None]


def test_names_stay_when_values_are_added_respelled_or_reordered():
    few = expand("--task=finger-spin", "--grid=gamma=[0.9]", "--grid=ceb_beta=[1e-2]")
    more = expand("--task=finger-spin", "--grid=ceb_beta=[1, 0.01, 0.010]", "--grid=gamma=0.90,0.5", "--seeds=2")
    assert len(more) == 8
    assert few[0].folder in [run.folder for run in more]


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--seeds=10001", "limit is 10,000"),
        ("--grid=gamma=[0.5, 2]", "from 0 to 1"),
        ("--grid=gamma=[]", "no values"),
        ("--grid=random_seed=[1, 2]", "Use --seeds"),
        ("--variant=sac_agu", "Did you mean 'sac_aug'"),
        ("--task=walker-wlak", "Did you mean 'walker-walk'"),
    ],
)
def test_a_bad_sweep_is_refused(flag, message):
    with pytest.raises(InputError, match=message):
        expand("--task=finger-spin", flag)


@given(
    st.lists(
        st.sampled_from(
            [*FILE.splitlines(), "seeds = 'x'", "tasks = 3", "grid = 1", "x.y = {}", "gamma = 1979-05-27", "["]
        ),
        max_size=6,
    )
)
def test_any_sweep_file_expands_or_is_refused(tmp_path_factory, lines):
    path = tmp_path_factory.getbasetemp() / "any.toml"
    path.write_text("\n".join(lines))
    with contextlib.suppress(InputError):
        assert expand(path)


@given(st.text(max_size=150), st.text(max_size=5))
def test_folder_names_are_safe_and_keep_inputs_apart(text, more):
    name = naming.folder_name(["task", text, "seed0"])
    assert re.fullmatch(r"[a-z0-9_][a-z0-9_.=-]{1,110}", name)
    assert (name == naming.folder_name(["task", text + more, "seed0"])) == (not more)


def test_a_table_in_a_sweep_file_can_be_a_dict_value(tmp_path):
    (tmp_path / "a.toml").write_text(
        'tasks = "finger-spin"\n[set]\ndm_control_env.load.task_kwargs = {time_limit = 5, name = "a b"}\n'
        'mine.Part.options.size = [1, "none"]\n[grid]\ngym_env.load.environment_kwargs = [{g = 1}, {g = 2}]'
    )
    assert [binding.value for binding in expand(tmp_path / "a.toml")[1].config().bindings[-4:-1]] == [
        {"time_limit": 5, "name": "a b"},
        {"size": [1, None]},
        {"g": 2},
    ]


@pytest.mark.parametrize("setting", ["dm_control_env.load.joint_limits", "gym_env.load.camera"])
def test_every_dict_setting_of_a_task_can_be_a_table(tmp_path, setting):
    (tmp_path / "a.toml").write_text(f'tasks = "finger-spin"\n[set]\n{setting} = {{a = 0.5}}')
    assert {"a": 0.5} in [binding.value for binding in expand(tmp_path / "a.toml")[0].config().bindings]


def test_a_variants_own_grid_leaves_the_others_with_one_run():
    runs = expand(
        "--task=finger_spin", "--variant=spr", "--variant=sac", "--grid=spr:SPR.weight=[0.5, 1]", "--grid=n_step=[3]"
    )
    assert [run.name.removeprefix("finger-spin_") for run in runs] == [
        "spr_weight=0.5_n_step=3_seed0",
        "spr_weight=1_n_step=3_seed0",
        "sac_n_step=3_seed0",
    ]
    with pytest.raises(InputError, match="names no variant of this sweep. Did you mean 'pisac'"):
        expand("--task=finger-spin", "--grid=pisca:n_step=[3]")


def test_choosing_one_of_a_files_variants_leaves_out_the_axes_of_the_others():
    planned = points.from_arguments(cli.make_parser().parse_args(["sweep", "robustness", "--variant=pretrained"]))
    assert [(point.variant, point.grid) for point in planned] == [("pretrained", {})] * 6
