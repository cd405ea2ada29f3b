import csv
import json
import re
import subprocess
import sys
import zipfile
from datetime import date, datetime, time, timedelta
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from openpyxl import Workbook

from acing_cli.core.errors import AcingError
from acing_cli.datasets.readers import limits, read_table, xlsx_markup

NAMES = ["text", "label"]
CLEAN = {"text": ["a, b", "café"], "label": ["007", "NA"]}
RECORDS = '{"text": "a, b", "label": "007"}', '{"text": "café", "label": "NA"}'


@pytest.fixture
def write_file(tmp_path):
    def write_file(name, content):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write_file


@pytest.fixture
def write_parquet(tmp_path):
    def write_parquet(**columns):
        pq.write_table(pa.table(columns), tmp_path / "data.parquet")
        return tmp_path / "data.parquet"

    return write_parquet


@pytest.fixture
def write_xlsx(tmp_path):
    def write_xlsx(rows, edit=lambda sheet: None, markup=()):
        workbook = Workbook()
        for row in rows:
            workbook.active.append(row)
        edit(workbook.active)
        workbook.save(tmp_path / "draft.xlsx")
        path = tmp_path / "data.xlsx"
        with zipfile.ZipFile(tmp_path / "draft.xlsx") as draft, zipfile.ZipFile(path, "w") as out:
            for name in draft.namelist():
                part = draft.read(name).decode().replace(" />", "/>").replace("<v></v>", "<v/>")
                for old, new in markup:
                    part = re.sub(old, new, part)
                out.writestr(name, part)
        return path

    return write_xlsx


def get_error_message(path, names=NAMES, **options):
    with pytest.raises(AcingError) as caught:
        read_table(path, names, **options)
    return str(caught.value)


@pytest.mark.parametrize(
    ("name", "content", "rows"),
    [
        ("a.csv", 'text,label\n"a, b",007\ncafé,NA', [2, 3]),
        ("a.CSV", '\ufeff"text",label\r\n"a, b",007\r\ncafé,NA\r\n', [2, 3]),
        ("a.csv", "text;label\ra, b;007\rcafé;NA\r", [2, 3]),
        ("a.csv", "label|id|text\n007|1|a, b\nNA||café\n", [2, 3]),
        ("a.tsv", "text\tlabel\na, b\t007\ncafé\tNA\n", [2, 3]),
        ("a.txt", "text\tlabel\r\na, b\t007\r\ncafé\tNA\r\n", [2, 3]),
        ("a.json", '{"text": ["a, b", "café"], "label": ["007", "NA"], "version": 1}', [1, 2]),
        ("a.csv", "sep=^\ntext^label\na, b^007\ncafé^NA\n", [3, 4]),
        ("a.csv", 'Reviews, May\n\n TEXT , Label,,\n "a, b", 007 ,,\n,,,\n\ncafé,NA\n', [4, 7]),
        ("a.csv", 'text,label\n"a, b",007\n\ufeff"Text",label\ncafé,NA\n', [2, 4]),
        ("a.csv", 'text,label,"my\nnote"\n"a, b",007,"x\ny",\ncafé,NA,z,\n', [3, 5]),
        ("a.jsonl", "\ufeff{}\r\n\r\n{}".format(*RECORDS), [1, 3]),
        ("a.ndjson", '{}\n{{"text": null}}\n{}\n'.format(*RECORDS), [1, 3]),
        ("a.json", "[{}, {{}}, {}]".format(*RECORDS), [1, 3]),
        ("a.json", '{{"tags": ["x"], "data": [{}, {}], "v": {{}}}}'.format(*RECORDS), [1, 2]),
    ],
)
def test_irregular_files_read_like_the_clean_one(write_file, name, content, rows):
    table = read_table(write_file(name, content), NAMES)
    assert table.columns == CLEAN
    assert table.row_numbers == rows


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.csv", "", "is empty"),
        ("a.csv", "\n\n", "is empty"),
        ("a.csv", "text,label\n", "no rows"),
        ("a.doc", "text,label\na,b", "extension"),
        ("a.csv", "Title\ntext;lable\na;b", "no column 'label'. Did you mean 'lable'?"),
        ("a.csv", "text:label\na:b", "task.separator"),
        ("a.csv", "text,label,label\na,b,c", "row 1, column 'label': the name is at positions 2"),
        ("a.csv", "text,label\na,b\nc,d,e", "row 3: column 3 holds 'e'"),
        ("a.csv", "text,label,,\nc,d,e,", "row 2: column 3 holds 'e'"),
        ("a.csv", "text,label,note\na,b,\nc, d,e,\n", "row 3: the row has more fields"),
        ("a.csv", "text,label\na,b\nc", "row 3, column 'label': the row stops"),
        ("a.csv", 'text,label\na,b\n"c,d\ne,f\n', "row 3: a cell opens with a quote"),
        ("a.csv", 'text,label\n"a,b\n"c",d\n', "row 2: a cell opens with a quote"),
        ("a.tsv", 'text\tlabel\na\tx\n"b\tx\nc"\ty\n', "row 3: a quote joins 2 lines"),
        ("a.csv", "text,label\na,b\nlabel,text\nb,a", "row 3: this second header"),
        ("a.csv", b"text,label\na,b\ncaf\xe9,c", "row 3, column 'text': the text is not in"),
        ("a.csv", "text,label\na,b".encode("utf-16"), "task.encoding"),
        ("a.json", "[]", "no rows"),
        ("a.json", "[{}]".format(*RECORDS).encode("utf-16"), "task.encoding"),
        ("a.json", "[{},\n{}".format(*RECORDS), "line 2"),
        ("a.json", "[{}]\n[{}]".format(*RECORDS), "Extra data"),
        ("a.json", "{}\n{}".format(*RECORDS), ".jsonl"),
        ("a.json", '{{"train": [{}], "test": [{}]}}'.format(*RECORDS), "'train' and 'test'"),
        ("a.json", '{{"data": ["x", {}]}}'.format(*RECORDS), "row 1: this is not an object"),
        ("a.json", '{"version": 1}', "no array of examples"),
        ("a.json", '{"text": ["a", "c"], "label": ["b"]}', "do not have the same rows"),
        ("a.json", '{"columns": ["text", "label"], "data": [["a"]]}', "row 1: the row needs 2"),
        ("a.json", '{"text": {"0": "a"}, "lable": {"0": "b"}}', "Did you mean 'lable'?"),
        ("a.csv", "text,label\na,b\nc,#N/A", "row 3, column 'label': the cell holds the error"),
        ("a.tsv", "text\tlabel\n#REF!\tb", "row 2, column 'text': the cell holds the error #REF!"),
        ("a.csv", "text;label\na;#WERT!\nb;#NV", "row 2, column 'label': the cell holds"),
        ("a.jsonl", "{}{}".format(*RECORDS), "row 1: this is not valid JSON"),
        ("a.jsonl", '{"text": "a", "labels": "b"}', "Did you mean 'labels'?"),
        ("a.jsonl", '{"text": "a", "label": 1, "label": 2}', "row 1, column 'label'"),
        ("a.jsonl", '{"text": "a", "label": ["\\ud83d"]}', "column 'label': \\ud83d is half"),
        ("a.jsonl", '{"text": ' + "[" * 2000 + "]" * 2000 + "}", "nested too deeply"),
        ("a.parquet", "text,label\na,b", "cannot be read as Parquet"),
        ("a.xlsx", "text,label\na,b", "cannot be read as an xlsx workbook"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_ambiguous_files_are_rejected(write_file, name, content, expected):
    message = get_error_message(write_file(name, content))
    assert name in message
    assert expected in message


def test_missing_file_and_directory(write_file, tmp_path):
    write_file("train.csv", "text,label")
    assert "Did you mean 'train.csv'?" in get_error_message(tmp_path / "trian.csv")
    assert "a directory" in get_error_message(tmp_path)


def test_separator_and_encoding_options(write_file):
    path = write_file("a.csv", "text:label\na, b:007\ncafé:NA".encode("cp1252"))
    assert read_table(path, NAMES, separator=":", encoding="cp1252").columns == CLEAN
    assert "task.separator" in get_error_message(path, separator="::")
    assert "task.encoding 'klingon'" in get_error_message(path, encoding="klingon")
    assert "task.encoding" in get_error_message(path, encoding="utf-16")


def test_csv_keeps_line_breaks_empty_cells_and_examples_that_spell_a_name(write_file):
    path = write_file("a.csv", 'id,text,label\n1,"Bob,\r\nhi, ""Al""",\n2,text,x\n3,,\n')
    table = read_table(path, ["Text", "label"])
    assert table.columns == {"Text": ['Bob,\nhi, "Al"', "text", ""], "label": ["", "x", ""]}
    assert table.row_numbers == [2, 4, 5]


def test_long_csv_cell_is_read_and_the_shared_limit_is_restored(write_file):
    before = csv.field_size_limit()
    table = read_table(write_file("a.csv", f"text,label\n{'a' * 500_000},b"), NAMES)
    assert len(table.columns["text"][0]) == 500_000
    assert csv.field_size_limit() == before


@pytest.mark.parametrize(
    ("literal", "cell"),
    [
        ("1.10", "1.10"),
        ("1E3", "1E3"),
        ("true", "true"),
        ("null", ""),
        ("NaN", ""),
        ('"null"', "null"),
        ('" a\\r\\nb "', "a\nb"),
        ('[" a", 1.0, false]', ("a", "1.0", "false")),
        ("[]", ()),
        ('{"é":[1.10,null,"1"]}', '{"é": [1.10, null, "1"]}'),
        ("[[1],{}]", "[[1], {}]"),
    ],
)
def test_json_values(write_file, literal, cell):
    path = write_file("a.jsonl", f'{{"Text": "a", "label": {literal}}}\n{{"text": "b"}}')
    assert read_table(path, NAMES).columns == {"text": ["a", "b"], "label": [cell, ""]}


@pytest.mark.parametrize("indent", [None, 2])
def test_json_array_longer_than_the_buffer(write_file, monkeypatch, indent):
    monkeypatch.setattr(limits, "MAX_ROW_CHARACTERS", 100)
    texts = [f"{'x' * (i % 41)}],{i}" for i in range(500)]
    path = write_file("a.json", json.dumps([{"text": text} for text in texts], indent=indent))
    assert read_table(path, ["text"]).columns == {"text": texts}


@pytest.mark.parametrize(
    ("values", "cell"),
    [
        (["007"], "007"),
        (pa.array(["x"]).dictionary_encode(), "x"),
        ([7], "7"),
        ([7.0], "7"),
        (pa.array([0.1], pa.float32()), "0.1"),
        ([float("nan")], ""),
        ([None], ""),
        ([True], "true"),
        ([Decimal("1.10")], "1.10"),
        (["é".encode()], "é"),
        ([date(2024, 1, 2)], "2024-01-02"),
        (pa.array([datetime(2024, 1, 2, 3, 4)], pa.timestamp("ns")), "2024-01-02 03:04:00"),
        ([["a", "b"]], ("a", "b")),
        ([{"a": [1]}], '{"a": [1]}'),
    ],
)
def test_parquet_values(write_parquet, values, cell):
    table = read_table(write_parquet(Text=["a"], label=values), NAMES)
    assert table.columns == {"text": ["a"], "label": [cell]}


def test_parquet_numbers_rows_across_batches(write_parquet):
    path = write_parquet(text=[None] * 600 + ["a"], label=[None] * 600 + ["b"])
    assert read_table(path, NAMES).row_numbers == [601]
    assert "Did you mean 'text'?" in get_error_message(path, ["txt"])


def set_number_format(number_format):
    return lambda sheet: setattr(sheet["B2"], "number_format", number_format)


@pytest.mark.parametrize(
    ("value", "number_format", "cell"),
    [
        (" a_x000D_\nb ", "General", "a\nb"),
        (7.0, "General", "7"),
        (-0.0, "General", "0"),
        (0.1 + 0.2, "General", "0.3"),
        (True, "General", "TRUE"),
        (7, "000", "007"),
        (1.1, "0.00", "1.10"),
        (-2.5, "0", "-3"),
        (0.125, "0.0%", "12.5%"),
        (1234.5, '"$"#,##0.00', "$1,234.50"),
        (1234.5, "#,##0.00\\ [$€-407]", "1,234.50 €"),
        (-5, "#,##0_);[Red](#,##0)", "(5)"),
        (date(2024, 1, 2), "dd/mm/yyyy", "2024-01-02"),
        (datetime(2024, 1, 2, 3, 4), "m/d/yy h:mm", "2024-01-02 03:04"),
        (time(3, 4, 5), "h:mm:ss", "03:04:05"),
        (timedelta(hours=26), "[h]:mm", "26:00"),
    ],
)
def test_xlsx_cells_read_as_shown(write_xlsx, value, number_format, cell):
    path = write_xlsx([NAMES, ["a", value]], set_number_format(number_format))
    assert read_table(path, NAMES).columns["label"] == [cell]


@pytest.mark.parametrize(
    ("value", "number_format", "expected"),
    [
        ("#N/A", "General", "the error #N/A"),
        ("=1+1", "General", "no saved result"),
        (0.5, "# ?/?", "retype the cell as text"),
        (date(2024, 1, 2), "d-mmm", "retype the cell as text"),
    ],
)
def test_ambiguous_xlsx_cells_are_refused(write_xlsx, value, number_format, expected):
    message = get_error_message(write_xlsx([NAMES, ["a", value]], set_number_format(number_format)))
    assert "row 2, column 'label'" in message
    assert expected in message


def test_xlsx_formula_gives_its_saved_result_but_not_a_placeholder(write_xlsx):
    rows = [NAMES, ["a", "=1+1"], ["b", 0]]
    path = write_xlsx(rows, markup=[("<v/>", "<v>2</v>")])
    assert read_table(path, NAMES).columns["label"] == ["2", "0"]
    assert "no saved result" in get_error_message(write_xlsx(rows, markup=[("<v/>", "<v>0</v>")]))


def test_irregular_xlsx(write_xlsx):
    rows = [
        ["Title"],
        [],
        ["Text ", "LABEL", "note"],
        ["a, b", "007", "#N/A"],
        [],
        [*NAMES, "note"],
    ]
    path = write_xlsx(
        [*rows, ["café", "NA"], ["c"]],
        lambda sheet: sheet.merge_cells("A1:C1"),
        markup=[('ref="A1:C8"', 'ref="A1:A2"')],
    )
    table = read_table(path, NAMES)
    assert table.columns == {"text": ["a, b", "café", "c"], "label": ["007", "NA", ""]}
    assert table.row_numbers == [4, 7, 8]


def test_merged_labels_are_refused(write_xlsx):
    path = write_xlsx([NAMES, ["a", "x"], ["b"]], lambda sheet: sheet.merge_cells("B2:B3"))
    assert "row 3, column 'label': the cells B2:B3 are merged" in get_error_message(path)


def test_sheet_is_found_by_its_columns_or_named(write_xlsx):
    def add_sheet(sheet):
        other = sheet.parent.create_sheet("Test")
        other.append(NAMES)
        other.append(["b", "y"])

    assert read_table(write_xlsx([["Notes"]], add_sheet), NAMES).columns["text"] == ["b"]
    path = write_xlsx([NAMES, ["a", "x"]], add_sheet)
    assert "set task.sheet" in get_error_message(path)
    assert "Did you mean 'Test'?" in get_error_message(path, sheet="Tst")
    assert read_table(path, NAMES, sheet="test").columns["text"] == ["b"]


@pytest.mark.parametrize(
    ("limit", "value", "expected"),
    [
        ("MAX_FILE_BYTES", 100, "100 bytes"),
        ("MAX_ROWS", 2, "2 rows"),
        ("MAX_ROW_CHARACTERS", 50, "50 characters"),
    ],
)
def test_limits_hold_for_every_format(
    write_file, write_parquet, write_xlsx, monkeypatch, limit, value, expected
):
    text = "a" * 500
    record = json.dumps({"text": text, "label": "b"})
    paths = [
        write_file("a.csv", "text,label\n" + f"{text},b\n" * 3),
        write_file("a.jsonl", f"{record}\n" * 3),
        write_file("a.json", f"[{record}, {record}, {record}]"),
        write_parquet(text=[text] * 3, label=["b"] * 3),
        write_xlsx([NAMES] + [[text, "b"]] * 3),
    ]
    monkeypatch.setattr(limits, limit, value)
    for path in paths:
        assert f"limit of {expected}" in get_error_message(path)


def test_files_that_expand_enormously_are_refused(write_parquet, write_xlsx, monkeypatch):
    monkeypatch.setattr(limits, "MAX_EXPANDED_BYTES", 10_000)
    assert "decompressed" in get_error_message(
        write_parquet(text=["a" * 1000] * 100, label=["b"] * 100)
    )
    assert "decompressed" in get_error_message(write_xlsx([NAMES, ["a" * 20_000, "b"]]))


def test_heavy_libraries_are_not_imported_up_front():
    libraries = {"pyarrow", "openpyxl", "python_calamine"}
    code = f"import sys, acing_cli.datasets.readers; print({libraries} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize("orient", ["columns", "index", "split", "table", "records"])
def test_every_pandas_orientation_with_column_names_is_read(orient, tmp_path):
    pandas = pytest.importorskip("pandas")
    pandas.DataFrame(CLEAN | {"count": [1, 2]}).to_json(tmp_path / "a.json", orient=orient)
    table = read_table(tmp_path / "a.json", NAMES)
    assert table.columns == CLEAN
    assert table.read_records([1])[0].items() >= {"text": "café", "count": 2}.items()


def test_a_json_column_longer_than_one_rows_limit_is_read(write_file, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ROW_CHARACTERS", 100)
    texts = [f"text {i}" for i in range(500)]
    path = write_file("a.json", json.dumps({"text": dict(enumerate(texts))}))
    assert read_table(path, ["text"]).columns == {"text": texts}


def test_error_text_is_data_inside_a_cell_in_another_column_and_in_json(write_file):
    path = write_file("a.csv", "text,label,note\nWhy #N/A?,#nofilter,#REF!")
    assert read_table(path, NAMES).columns == {"text": ["Why #N/A?"], "label": ["#nofilter"]}
    path = write_file("a.jsonl", '{"text": "a", "label": "#N/A"}')
    assert read_table(path, NAMES).columns["label"] == ["#N/A"]


def test_records_hold_every_column(write_file, write_parquet, write_xlsx):
    rows = [["TEXT", "label", "count"], ["a", "x", 1], ["b", "y", 2]]
    texts = [
        write_file("a.csv", "TEXT,label, count\na,x,1\nb,y, 2"),
        write_xlsx(rows),
    ]
    for path in texts:
        assert read_table(path, NAMES).read_records([1]) == [
            {"text": "b", "label": "y", "count": "2"}
        ]
    expected = {"text": "b", "label": "y", "meta": {"ids": [2]}}
    typed = [
        write_file("a.jsonl", '{"text": "a", "label": "x"}\n' + json.dumps(expected)),
        write_parquet(
            text=["a", "b"], label=["x", "y"], meta=[{"page": 1}, {"ids": [2]}], image=[b"0", b"1"]
        ),
    ]
    for path in typed:
        assert read_table(path, NAMES).read_records([1]) == [expected]


def test_hidden_xlsx_rows_are_read_and_counted(write_xlsx):
    def hide_rows(sheet):
        for number in (3, 4, 9):
            sheet.row_dimensions[number].hidden = True

    table = read_table(write_xlsx([NAMES, *([text, "x"] for text in "abc")], hide_rows), NAMES)
    assert table.columns["text"] == ["a", "b", "c"]
    assert table.notes == [
        "Hidden or filtered rows of data.xlsx, which are included: 2. The first is row 3."
    ]


@pytest.mark.parametrize(
    "markup",
    [
        [],
        [(r'<(c|row) r="\w+"', r"<\1")],
        [(r'<c (r="\w+") (s="\d+")', r"<c \2 \1")],
        [
            (r"<(/?)(worksheet|sheetData|row|c|v)\b", r"<\1x:\2"),
            (r'<x:worksheet xmlns=("[^"]+")', r"<x:worksheet xmlns=\1 xmlns:x=\1"),
        ],
    ],
    ids=["plain", "no references", "style first", "namespace prefix"],
)
def test_xlsx_formats_are_found_in_every_spelling_of_the_markup(write_xlsx, monkeypatch, markup):
    def pad_odd_rows(sheet):
        for number in range(3, 102, 2):
            sheet.cell(number, 2).number_format = "0000"

    monkeypatch.setattr(xlsx_markup, "_CHUNK_BYTES", 500)
    path = write_xlsx([NAMES, *(["a", n] for n in range(2, 102))], pad_odd_rows, markup)
    expected = [f"{n:04}" if n % 2 else str(n) for n in range(2, 102)]
    assert read_table(path, NAMES).columns["label"] == expected


def test_xlsx_integers_keep_more_digits_than_a_float_has(write_xlsx):
    path = write_xlsx([NAMES, ["a", 777]], markup=[("<v>777<", "<v>12345678901234567891<")])
    assert read_table(path, NAMES).columns["label"] == ["12345678901234567891"]


def test_a_stray_xlsx_cell_is_rejected_before_a_dense_grid_is_allocated(write_xlsx):
    path = write_xlsx([NAMES, ["a", "x"]], lambda sheet: sheet.cell(5000, 16384, "stray"))
    assert "extends to XFD5000" in get_error_message(path)
