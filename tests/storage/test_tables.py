import contextlib
import csv
import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pisac.errors import InputError
from pisac.storage import episodes, files, logs, tables

COLUMNS = ("name", "frames", "return")
NAMES = st.text("ab=+@,;\"' é", min_size=1, max_size=6).filter(lambda text: text == text.strip() and text[0] != "'")
ROWS = st.lists(
    st.tuples(NAMES, st.integers(0, 10**7), st.integers(-(10**5), 10**5).map(lambda n: n / 10)), min_size=1, max_size=5
)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("tables") / "table.csv"


def read(path):
    table = tables.Table(path, COLUMNS)
    return list(zip(table.texts("name"), table.numbers("frames", whole=True), table.numbers("return")))


@given(ROWS)
def test_what_we_write_reads_back_and_holds_no_formula(path, rows):
    path.write_text(tables.format_rows([COLUMNS, *rows]))
    assert read(path) == rows
    assert not any(row[0].startswith(("=", "+", "@")) for row in csv.reader(path.read_text().splitlines()))


@given(ROWS, st.sampled_from(",;\t"), st.booleans(), st.booleans(), st.sampled_from(["utf-8-sig", "utf-16", "cp1252"]))
def test_a_spreadsheets_copy_reads_the_same(path, rows, separator, decimal_commas, thousands, encoding):
    def local(text):
        return text.translate(str.maketrans(",.", ".,")) if decimal_commas else text

    grouping = "," * thousands
    cells = [(local(f"{value:{grouping}.1f}"), name, local(f"{frames:{grouping}}"), "") for name, frames, value in rows]
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows(
        [["My results"], [], ["Return ", "NAME", "Frames", ""], ["", ""], *cells]
    )
    path.write_bytes(text.getvalue().encode(encoding))
    assert read(path) == rows


@given(st.text('1.,;"\n-e ', max_size=20))
def test_any_body_is_read_or_refused_as_bad_input(path, body):
    path.write_text(f"name,frames,return\n{body}")
    with contextlib.suppress(InputError):
        assert all(np.isfinite(row[1:]).all() for row in read(path))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name;frames;return\na;1;1,234", "line 2: in '1,234' the mark may stand for decimals or for thousands"),
        ("name;frames;return\na;1;1,5\na;2;1.5", "mixes decimal points"),
        ("name,frames,return\na,1,1,5", "line 2: there are more values than columns"),
        ("name,frames,return\na,1,n/a", "line 2: 'return' must be a number"),
        ("name,frames,score\na,1,1", "no column 'return'"),
        ("name,frames,return,Return\na,1,1,2", "two columns named 'return'"),
    ],
)
def test_an_ambiguous_table_is_refused_by_cause(path, text, message):
    path.write_text(text)
    with pytest.raises(InputError, match=message):
        read(path)


def test_a_log_gains_columns_and_is_cut_back_past_a_torn_line(path):
    log = logs.Log(path, ["frames"])
    log.open()
    log.append([{"frames": 1}])
    log.append([{"frames": 2, "loss": 0.5}, {"frames": 3}])
    path.write_text(path.read_text() + "4,0.")
    logs.Log(path, ["frames"], rows=2, frames=2).open()
    assert path.read_text() == "frames,loss\n1,\n2,0.5\n"


@given(st.lists(st.text("aA=-+@', \"é", min_size=1, max_size=4), unique=True, max_size=4), st.floats(allow_nan=False))
@settings(max_examples=25)
def test_any_tag_and_number_comes_back_from_a_log_that_was_reopened(path, tags, number):
    log = logs.Log(path, ["frames"])
    log.open()
    written = [{"frames": index} | dict.fromkeys(tags[:index], number) for index in range(5)]
    for row in written:
        log = logs.Log(path, ["frames"], log.rows, log.checksum, frames=5)
        log.open()
        log.append([row])
    assert logs.read_rows(path) == (["frames", *tags], written)


@given(st.text('1.,;"\n-e ', max_size=20))
def test_any_log_is_read_or_refused_as_damaged(path, body):
    path.write_text(f"frames,return\n{body}")
    with contextlib.suppress(files.Damaged):
        assert list(logs.read(path)) == ["frames", "return"]


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    files.write_text(tmp_path / "file", "old")
    with pytest.raises(OSError, match="full"), files.atomic(tmp_path / "file") as file:
        file.write(b"half")
        raise OSError("full")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("file", "old")]


GOOD = {"images": np.zeros((3, 4, 4, 3), np.uint8), "actions": np.zeros((2, 1)), "rewards": [0, 1], "discounts": [1, 0]}


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("images", np.zeros((3, 4, 4, 3))),
        ("images", np.zeros((3, 3, 4, 4), np.uint8)),
        ("actions", np.zeros(2)),
        ("rewards", [0, np.nan]),
        ("rewards", [0, 1, 2]),
        ("discounts", [1, 2]),
        ("discounts", None),
    ],
)
def test_an_episode_that_breaks_the_format_is_refused_by_name_and_field(field, value, tmp_path):
    np.savez(
        tmp_path / "mine.npz", **{key: array for key, array in (GOOD | {field: value}).items() if array is not None}
    )
    with pytest.raises(InputError, match=f"mine.npz: the field '{field}'"):
        episodes.read(tmp_path / "mine.npz")


@given(st.integers(0, 10**6), st.integers(1, 255))
def test_an_episode_with_a_changed_byte_is_refused_or_unharmed(path, position, change):
    file = io.BytesIO()
    np.savez_compressed(file, **GOOD)
    data = bytearray(file.getvalue())
    data[position % len(data)] ^= change
    path.write_bytes(data)
    with contextlib.suppress(InputError):
        for found, written in zip(episodes.read(path).values(), GOOD.values(), strict=True):
            np.testing.assert_array_equal(found, written)
