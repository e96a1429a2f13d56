"""Tables as people save them."""

import csv
import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from faceshard.errors import UsageError
from faceshard.pipeline.tabular import NUMBER, matches, read_json_lines, read_sheet, text

KNOWN = ("video", "valence", "arousal")
NAMES = st.from_regex(r'[a-zé][a-z ,;|"]{0,6}\.mp4', fullmatch=True)
VALUES = st.integers(-1000, 1000).map(lambda number: number / 1000)


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("text") / "labels.csv"


@settings(max_examples=150)
@given(
    rows=st.lists(st.tuples(NAMES, VALUES, VALUES), min_size=1, max_size=5),
    separator=st.sampled_from(",;\t| "),
    end=st.sampled_from(["\n", "\r\n", "\r"]),
    title=st.sampled_from([None, ["Valence and arousal by video"], ["Valence"], ["Exported", "2024-05-01"]]),
    point=st.sampled_from(".,"),
    case=st.sampled_from([str.lower, str.upper, str.title]),
    bom=st.sampled_from(["", "\ufeff"]),
    blank=st.sampled_from([None, [], ["", "", ""]]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_every_way_of_saving_gives_the_same_cells(
    file, rows, separator, end, title, point, case, bom, blank, quoting
):
    written = [title, blank, [case(name) for name in KNOWN]]
    for name, *values in rows:
        written += [[name, *(str(value).replace(".", point) for value in values)], blank]
    written = [row for row in written if row is not None]
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=separator, lineterminator=end, quoting=quoting).writerows(written)
    file.write_bytes((bom + buffer.getvalue()).encode())
    sheet = read_sheet(file, KNOWN)
    columns = sheet.text("video").to_pylist(), sheet.numbers("valence"), sheet.numbers("arousal")
    assert list(zip(*columns, strict=True)) == rows
    assert [written[line - 1][0] for line in sheet.lines] == [name for name, *_ in rows]


@settings(max_examples=200)
@given(st.text('video,; \t"\n\r0.1-é', max_size=30), st.sampled_from(["", "video\n", "video,valence\n"]))
def test_any_text_is_read_or_refused(file, body, header):
    file.write_text(header + body)
    try:
        sheet = read_sheet(file, KNOWN, first_cell=NUMBER)
    except UsageError as error:
        assert str(error).startswith(str(file))
    else:
        assert all(len(column) == len(sheet) for column in sheet.columns)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("plain_rows", [0, 30_000])
def test_one_accented_word_is_read_rightly_wherever_it_is(file, encoding, plain_rows):
    names = ["café", "É", "Søren", "größe", "œuvre", "€5", "João", "Äiti", "5°C", "à"]
    for name in names[: 2 if plain_rows else None]:
        for end in ("", "\r\n"):
            file.write_text(
                "valence\tvideo\r\n" + "0.5\tplain\r\n" * plain_rows + f"1\t{name}{end}", encoding
            )
            assert read_sheet(file, KNOWN).text("video")[-1].as_py() == name


def test_a_table_copied_from_a_page(file):
    file.write_text("```csv\nvideo,valence\na,\N{FULLWIDTH DIGIT ZERO}.5\nb,0.25-\n```\n")
    assert read_sheet(file, KNOWN).numbers("valence").tolist() == [0.5, -0.25]


def test_blocks_may_end_inside_a_quoted_cell(file, monkeypatch):
    monkeypatch.setattr(text, "_BLOCK_CHARACTERS", 1)
    file.write_text('video,valence\na\n"b\nc",1\n\nvideo,valence\nd,2\n')
    sheet = read_sheet(file, KNOWN)
    assert [column.to_pylist() for column in sheet.columns] == [["a", "b\nc", "d"], [None, "1", "2"]]
    assert sheet.lines.tolist() == [2, 3, 7]


@pytest.mark.parametrize(
    ("content", "width", "values"),
    [
        ("0,083\n\N{MINUS SIGN}0,5\n0\n", 1, [0.083, -0.5, 0]),
        ("Ratings of clip 7\n0,5;0,25\n", 2, [0.5]),
        ("1,0\n2,3\n", 2, [1, 2]),
        (",valence,arousal\n0,0.5,0\n1,0.25,0\n", 2, [0.5, 0.25]),
        ("# valence arousal\n5.0e-01   0\n", 2, [0.5]),
        ("0.5\r\r\n0.25\r\r\n0\r\r\n1\r\r\n", 1, [0.5, 0.25, 0, 1]),
    ],
)
def test_files_with_a_row_for_each_frame(file, content, width, values):
    file.write_bytes(content.encode())
    sheet = read_sheet(file, KNOWN, first_cell=NUMBER, width=width)
    sheet.check_unbroken()
    sheet.check_width(width)
    assert (sheet.numbers(0).tolist(), len(sheet.names) in (0, width)) == (values, True)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"video\n\x81\x8d\xff", "not UTF-8, UTF-16 or Windows-1252"),
        ("video,subject\na.mp4,Иванов".encode("cp1251"), "not UTF-8, UTF-16 or Windows-1252"),
        ("video,subject\na.mp4,张三".encode("gbk"), "not UTF-8, UTF-16 or Windows-1252"),
        (b"PK\3\4", "workbook"),
        (b"PAR1 and no more", "cannot be read"),
        (b'video\na\n"b\nc\n', "line 3: a quote"),
        (b"video," * 30_000, "characters in a line"),
        (b"video\n" + b"a," * 2000, "1,000 columns"),
    ],
    ids=range(8),
)
def test_refusals(file, content, message):
    file.write_bytes(content)
    with pytest.raises(UsageError, match=message):
        read_sheet(file, KNOWN)


def test_json_lines_that_cannot_be_read_are_refused_as_tables_are(file):
    file.write_text('{"source": "café"}', encoding="utf-16")
    assert list(read_json_lines(file, "{}")) == [(1, {"source": "café"})]
    file.write_bytes(b"\x81\x8d\xff")
    with pytest.raises(UsageError, match=r"text\. Save it as JSON Lines"):
        list(read_json_lines(file, "{}"))
    with pytest.raises(UsageError, match="cannot be read: Is a directory"):
        list(read_json_lines(file.parent, "{}"))


def test_a_column_that_the_table_lacks_reads_as_empty_cells(file):
    file.write_text("video\na\nb\n")
    sheet = read_sheet(file, KNOWN)
    absent = sheet.find("valence")
    assert sheet.text(absent).to_pylist() == sheet.choices(absent, {"yes": 1}).to_pylist() == [None, None]
    assert np.isnan(sheet.numbers(absent, 0, 9, whole=True)).tolist() == [True, True]


def test_a_column_of_numbers_and_words_is_read_in_two_passes(file):
    file.write_text("valence\n0.5\nhigh\n\n7\n")
    sheet = read_sheet(file, KNOWN)
    numeric = matches(sheet.text("valence"), NUMBER)
    assert sheet.only("valence", ~numeric).choices("valence", {"high": 1}).to_pylist() == [None, 1, None]
    with pytest.raises(UsageError, match="line 5: valence is '7'"):
        sheet.only("valence", numeric).numbers("valence", -1, 1)
