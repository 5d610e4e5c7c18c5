"""Files as people, editors and spreadsheets save them give the clean file's figures."""

import codecs
import csv
import gzip
import re

import pytest

import detmap
from tests.support import format_writers as to
from tests.support.format_figures import assert_detections_right, assert_right
from tests.support.format_writers import DETECTIONS, NAMES, OBJECTS, rewrite, write

OF_LINES = [to.text, to.yolo, to.per_class]
OF_FOLDERS = [*OF_LINES, to.voc, to.labelme]
AS_SAVED = {
    "CRLF": lambda content: content.replace(b"\n", b"\r\n"),
    "CR": lambda content: content.replace(b"\n", b"\r"),
    "byte order mark": lambda content: codecs.BOM_UTF8 + content,
    "no last line end": bytes.rstrip,
    "blank lines": lambda content: b"\n" + content.replace(b"\n", b" \n\n"),
    "gzip": gzip.compress,
}


@pytest.mark.parametrize("habit", AS_SAVED)
@pytest.mark.parametrize("writer", [*OF_FOLDERS, to.dota, to.cvat, to.comma_separated])
@pytest.mark.heavy
def test_any_text_as_saved(writer, habit, tmp_path):
    assert_detections_right(rewrite(writer(tmp_path / "dt", DETECTIONS), AS_SAVED[habit]))


def between_fields(separator):
    return lambda content: re.sub(rb" (?=\d)", separator, content)


def numbers_as(layout):
    return lambda content: re.sub(rb"\d+\.\d+", lambda found: layout % float(found[0]), content)


LINES_AS_TYPED = {
    "tabs": between_fields(b"\t"),
    "columns": between_fields(b"    "),
    "commas": between_fields(b","),
    "commas and spaces": between_fields(b", "),
    "semicolons": lambda content: between_fields(b";")(content).replace(b".", b","),
    "no-break spaces": between_fields("\N{NO-BREAK SPACE}".encode()),
    "decimal commas": lambda content: content.replace(b".", b","),
    "exponents": numbers_as(b"%.18e"),
    "comments": lambda content: b"# class and box\n" + content,
}


@pytest.mark.parametrize("habit", LINES_AS_TYPED)
@pytest.mark.parametrize("writer", OF_LINES)
def test_lines_as_typed(writer, habit, tmp_path):
    assert_detections_right(rewrite(writer(tmp_path / "dt", DETECTIONS), LINES_AS_TYPED[habit]))


def test_indices_that_numpy_saved_as_floats(tmp_path):
    def as_savetxt(content):
        return re.sub(rb"(?m)^\d+", lambda found: b"%.18e" % int(found[0]), content)

    assert_detections_right(rewrite(to.yolo(tmp_path / "dt", DETECTIONS), as_savetxt))


def renamed_columns(header):
    return lambda content: header + content[content.index(b"\n") :]


SHEETS_AS_SAVED = {
    "semicolons": lambda text: re.sub(rb"(?<=\d)\.(?=\d)", b",", text.replace(b",", b";")),
    "sep line": lambda text: b"sep=;\n" + text.replace(b",", b";"),
    "bars": lambda text: text.replace(b",", b"|"),
    "spaces after commas": lambda text: text.replace(b",", b", "),
    "title rows": lambda text: b"Run 4, validation,,,,,\n,,,,,,\n" + text,
    "empty rows": lambda text: text.replace(b"\n", b"\n,,,,,,\n"),
    "empty columns": lambda text: text.replace(b"\n", b",,\n"),
    "index column": lambda text: b"," + text.rstrip().replace(b"\n", b"\n5,"),
    "header again": lambda text: text + text[: text.index(b"\n")],
    "accents in two encodings": lambda text: text.replace("è".encode(), "e\u0300".encode(), 2),
    "percentages": lambda text: re.sub(
        rb"(?m)0\.\d+$", lambda found: b"%.2f%%" % (100 * float(found[0])), text
    ),
    "other names": renamed_columns(b"File Name,CLASS,Left (px),Top (px),Right,Bottom,Conf."),
    "windows paths": lambda text: re.sub(rb"(?m)^(?=\d)", rb"C:\\data\\val\\", text),
    "zeros stripped": lambda text: re.sub(rb"(?m)^0*(\d+)\.jpg", rb"\1", text),
    "upper-case extensions": lambda text: text.replace(b".jpg", b".JPG"),
}


@pytest.mark.parametrize("habit", SHEETS_AS_SAVED)
def test_sheets_as_saved(habit, tmp_path):
    gt = to.voc(tmp_path / "gt", OBJECTS)
    dt = rewrite(to.comma_separated(tmp_path / "dt", DETECTIONS), SHEETS_AS_SAVED[habit])
    assert_right(gt, dt)


@pytest.mark.parametrize("cell", ["1,020.5", "1.020,5", "1 020,5", "1'020.5", "1\u202f020,500"])
def test_thousands_separators_with_one_meaning(cell, tmp_path):
    gt = write(tmp_path / "gt.csv", f"image;label;x;y;w;h\na;cat;{cell};0;1;3")
    dt = write(tmp_path / "dt/a.txt", "cat 0.9 1020.5 0 1021.5 3")
    assert detmap.evaluate(gt, dt, iou=0.99).map == pytest.approx(1)


def test_three_decimals_throughout_are_not_thousands(tmp_path):
    gt = write(tmp_path / "gt.csv", "image;label;x;y;w;h\na;cat;1.250;2.500;10.000;30.125")
    dt = write(tmp_path / "dt/a.txt", "cat 0.9 1.25 2.5 11.25 32.625")
    assert detmap.evaluate(gt, dt, iou=0.99).map == pytest.approx(1)


def test_quoted_cells_may_hold_separators_and_line_ends(tmp_path):
    table = {"note": ['a, "b"\nc'] * len(DETECTIONS), **to.columns(DETECTIONS)}
    assert_detections_right(to.sheet(tmp_path / "dt.csv", table, quoting=csv.QUOTE_ALL))


@pytest.mark.parametrize("kind", ["csv", "frame", "arrow"])
def test_coco_results_as_a_table_with_a_column_of_lists(kind, tmp_path):
    import pandas
    import pyarrow

    table = pandas.DataFrame(to.results(DETECTIONS))
    table.to_csv(tmp_path / "dt.csv")
    sources = {"csv": tmp_path / "dt.csv", "frame": table, "arrow": pyarrow.table(table)}
    assert_right(to.dataset(OBJECTS), sources[kind])


def test_width_beside_corners_is_the_image_size(tmp_path):
    sizes = {"width": [to.WIDTH] * len(OBJECTS), "height": [to.HEIGHT] * len(OBJECTS)}
    gt = to.sheet(tmp_path / "gt.csv", to.columns(OBJECTS) | sizes)
    assert_right(gt, to.yolo(tmp_path / "dt", DETECTIONS), names=NAMES)


@pytest.mark.parametrize("writer", OF_FOLDERS)
def test_stray_files_are_passed_over(writer, tmp_path):
    folder = writer(tmp_path / "dt", DETECTIONS)
    first = min(folder.iterdir())
    strays = [".DS_Store", f"._{first.name}", "Thumbs.db", "000007.jpg", f"{first.name}~"]
    to.write_all(folder, dict.fromkeys(strays, b"\xff\x00"))
    to.write_all(folder, {"README.txt": "Run 1 2 3 4", "classes.txt": "\n".join(NAMES)})
    write(folder / ".ipynb_checkpoints" / first.name, first.read_bytes())
    first.rename(first.with_suffix(first.suffix.upper()))
    assert_detections_right(folder)
