import contextlib

import gin
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pisac.config import registry, sources, syntax
from pisac.config.syntax import Macro, Reference
from pisac.errors import InputError

LEAVES = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(allow_nan=False),
    st.text(max_size=8),
    st.builds(Reference, st.sampled_from(["a", "scope/a.b"]), st.booleans()),
    st.just(Macro("NAME")),
)
VALUES = st.recursive(
    LEAVES,
    lambda inner: (
        st.lists(inner, max_size=3) | st.tuples(inner) | st.dictionaries(st.text(max_size=3), inner, max_size=2)
    ),
    max_leaves=6,
)
NOISE = st.lists(st.sampled_from([*"a.=@%()[]{},:'\"#\n\t -1/\\é", "import ", "include ", "none"]), max_size=14).map(
    "".join
)
CLEAN = "# Größe\ntrain_eval.batch_size = 8\ntrain_eval.learn_ceb = False\ntrain_eval.actor_fc_layers = (4,\n  5)\n"


@given(VALUES)
def test_a_written_value_reads_back(value):
    text = syntax.format_value(value)
    assert syntax.parse(f"f.x = {text}", "test")[0].value == value
    assert syntax.parse_value(text) == value


@given(st.lists(VALUES, max_size=4))
def test_a_list_splits_into_its_items(items):
    assert syntax.split_list(syntax.format_value(items)) == list(map(syntax.format_value, items))


@given(NOISE)
def test_any_text_is_read_or_refused_as_bad_input(text):
    with contextlib.suppress(InputError):
        assert isinstance(syntax.parse(text, "test"), list)
    with contextlib.suppress(InputError):
        assert len(sources.from_assignment(f"gamma={text}").bindings) == 1


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("cp1252"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.replace(" ", "\t").rstrip().encode(),
        CLEAN.replace("\ntrain_eval.b", "\n    train_eval.b").replace("\ntrain_eval.l", "\n  train_eval.l").encode(),
        CLEAN.replace("False", "FALSE").encode(),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(data, tmp_path):
    path = tmp_path / "my [best] config.gin"
    path.write_bytes(data)
    config = sources.from_command("cartpole-swingup", [str(path)])
    assert [config.get(name) for name in ("batch_size", "learn_ceb", "actor_fc_layers")] == [8, False, (4, 5)]


@pytest.mark.parametrize(
    ("typed", "value"),
    [
        ("learn_ceb=true", True),
        ("image_aug_type=none", None),
        ("replay_buffer_capacity=1e5", 100_000),
        ("precision=BFloat16", "bfloat16"),
        ("ceb_beta_schedule=500_8000", "500_8000"),
        ("ceb_beta_schedule=berp@0:1.0:1000", "berp@0:1.0:1000"),
        ("init_encoder_from=runs/a b (1)#2", "runs/a b (1)#2"),
        ("init_encoder_from=run#2", "run#2"),
        ("frame_shape=[32, 32, 3]", (32, 32, 3)),
        ("frame_shape=32,32,3", (32, 32, 3)),
        ("gamma = 1", 1.0),
    ],
)
def test_set_takes_values_as_people_type_them(typed, value):
    result = sources.from_command(None, [], [typed]).get(typed.partition("=")[0].strip())
    assert (result, type(result)) == (value, type(value))


@pytest.mark.parametrize(
    "text",
    [
        'f.x = """a\n    indented\nname:\n"""',
        "  f.x = 'no\N{NO-BREAK SPACE}break'  # it's kept",
        "B = 8\nf.x = [@B/macro(), %B]",
        "B/macro.value = 8\nf.x = %B",
        "B/gin.macro.value = 8\nf.x = @B/gin.macro()",
        "f:\n  x = '''\n  a'''",
    ],
)
def test_a_value_is_what_gin_itself_reads(text):
    text = text.replace("f.x", "echo_argument.x").replace("f:", "echo_argument:")
    with registry.activate(sources.from_text(text, "test")):
        ours = echo_argument()
    with registry.activate(sources.Config()):
        gin.parse_config(text.strip())
        assert ours == echo_argument()


@gin.configurable
def echo_argument(x):
    return x


def test_no_break_spaces_outside_strings_are_spaces():
    assert syntax.parse("\xa0f.x\xa0=\xa0[1,\xa0'\xa0']", "test")[0].value == [1, "\xa0"]
