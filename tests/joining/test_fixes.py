"""`--fixes`, against labels that are edited record by record and scored by pycocotools."""

import copy
import csv
import json

import numpy as np
import pytest

import detmap
from tests.conftest import FIXTURES
from tests.support.oracles import assert_same_arrays, run_pycocotools

pytestmark = pytest.mark.filterwarnings("ignore::detmap.DetmapWarning")
GT, DT, DT_B = (FIXTURES / "sample" / f"{name}.json" for name in ("gt", "dt", "dt_b"))
LABELS, RESULTS = (json.loads(each.read_text()) for each in (GT, DT))


def accepting(audit, step=1):
    rows = audit.findings
    return [
        row | {"decision": "rejected" if at % step else "accepted"} for at, row in enumerate(rows)
    ]


@pytest.fixture(scope="module")
def decisions():
    return accepting(detmap.evaluate(GT, DT).audit())


def edited(labels, decisions):
    labels, removed = copy.deepcopy(labels), []
    records, class_id = (
        labels["annotations"],
        {each["name"]: each["id"] for each in labels["categories"]},
    )
    for row in (each for each in decisions if each["decision"] == "accepted"):
        if row["fix"] == "add":
            records.append({"id": len(records) + 1, "image_id": row["image_id"], "iscrowd": 0})
        record = records[-1 if row["fix"] == "add" else row["object_index"]]
        if row["fix"] in ("add", "change-class"):
            record["category_id"] = class_id[row["suggested_class"]]
        if row["fix"] in ("add", "move"):
            x1, y1, x2, y2 = (row[f"suggested_{edge}"] for edge in ("x1", "y1", "x2", "y2"))
            record["bbox"] = np.round([x1, y1, x2 - x1, y2 - y1], 9).tolist()
            record["area"] = (x2 - x1) * (y2 - y1)
        removed += [record] * (row["fix"] == "remove")
    return labels | {"annotations": [each for each in records if each not in removed]}


def saved(path, rows, encoding="utf-8", **dialect):
    with open(path, "w", newline="", encoding=encoding) as file:
        writer = csv.DictWriter(file, list(rows[0]), **dialect)
        writer.writeheader()
        writer.writerows(rows)
    return path


@pytest.mark.parametrize("step", [1, 2, 3])
def test_the_figures_are_those_of_edited_labels(step, tmp_path):
    rows = accepting(detmap.evaluate(GT, DT).audit(), step)
    before = copy.deepcopy(LABELS)
    result = detmap.evaluate(LABELS, DT, fixes=saved(tmp_path / "decisions.csv", rows))
    assert_same_arrays(result, run_pycocotools(edited(LABELS, rows), RESULTS))
    assert before == LABELS
    said = result.options["fixes"]
    for fix in ("add", "change-class", "move", "remove"):
        assert said[fix] == sum(row["fix"] == fix for row in rows[::step])
    assert f"Applied {len(rows[::step])} fixes from decisions.csv" in str(result)
    assert len(result.matches().to_list()) > 200  # whose attributes cover the added labels


def test_the_download_of_0_2_0():
    rows = detmap.evaluate(GT, DT).audit().findings
    (move,) = (row | {"decision": "accepted"} for row in rows if row["object_index"] == 87)
    result = detmap.evaluate(GT, DT, fixes=FIXTURES / "decisions-v1.csv")
    assert_same_arrays(result, run_pycocotools(edited(LABELS, [move]), RESULTS))


def test_a_spreadsheet_may_round_sort_and_respell(decisions, tmp_path):
    def shown(value):
        return f"{value:.2f}".replace(".", ",") if isinstance(value, float) else value

    rows = [
        {"note": "ask, later"}
        | {key: shown(each) for key, each in row.items() if key != "decision"}
        | {"Decision": " Accepted"}
        for row in reversed(decisions)
    ]
    path = saved(tmp_path / "decisions.csv", [*rows, {}, rows[0]], "utf-8-sig", delimiter=";")
    assert detmap.evaluate(GT, DT, fixes=path).map == pytest.approx(
        detmap.evaluate(GT, DT, fixes=decisions).map
    )


def test_frames_and_the_other_files_of_an_audit(decisions, tmp_path):
    frame = detmap.evaluate(GT, DT).audit().to_pandas().assign(decision="accepted")
    frame.to_parquet(tmp_path / "decisions.parquet")
    frame.to_csv(tmp_path / "decisions.csv")
    (tmp_path / "decisions.json").write_text(json.dumps({"rows": decisions}))
    expected = detmap.evaluate(GT, DT, fixes=decisions).map
    for given in (frame, *tmp_path.iterdir()):
        assert detmap.evaluate(GT, DT, fixes=given).map == expected


@pytest.mark.parametrize("to", ["coco", "csv", "voc", "yolo"])
def test_convert_writes_them(to, decisions, tmp_path):
    output = tmp_path / {"coco": "fixed.json", "csv": "fixed.csv"}.get(to, "fixed")
    done = detmap.convert(GT, to, output, fixes=decisions)
    sizes = {each["file_name"]: (each["width"], each["height"]) for each in LABELS["images"]}
    expected = edited(LABELS, decisions)
    if to == "yolo":  # which leaves crowds out
        expected["annotations"] = [each for each in expected["annotations"] if not each["iscrowd"]]
    same = detmap.agree(output, expected, image_sizes=sizes, iou=0.9)
    assert (same.f1, done.options["fixes"]["add"]) == (1, 2)
    if to == "coco":
        records = json.loads(output.read_text())["annotations"]
        assert len({each["id"] for each in records}) == len(records)
        assert sum(not each["segmentation"] for each in records) == 15
        assert "15 labels" in dict(done.warnings)["not-converted"]


@pytest.fixture
def yolo(tmp_path):
    detmap.convert(GT, "yolo", tmp_path / "gt")
    detmap.convert(DT, "yolo", tmp_path / "dt", gt=GT)
    return tmp_path / "gt/labels", tmp_path / "dt/labels", tmp_path / "gt/image_sizes.json"


@pytest.mark.parametrize("says_units", [True, False])
@pytest.mark.heavy
def test_an_audit_without_sizes_serves_with_them(yolo, says_units):
    gt, dt, sizes = yolo
    rows = accepting(detmap.evaluate(gt, dt).audit())
    rows = rows if says_units else [row | {"units": None} for row in rows]
    without, with_sizes = (
        detmap.evaluate(gt, dt, fixes=rows, image_sizes=each).map for each in (None, sizes)
    )
    assert without == pytest.approx(with_sizes, abs=0.002)
    assert without > detmap.evaluate(gt, dt).map + 0.05
    with pytest.raises(detmap.InputError, match="image_sizes="):
        detmap.evaluate(gt, dt, fixes=accepting(detmap.evaluate(gt, dt, image_sizes=sizes).audit()))


def test_an_image_gets_its_first_label(yolo, tmp_path):
    gt, dt, sizes = yolo
    (gt / "scene_23.txt").unlink()
    rows = accepting(detmap.evaluate(gt, dt, image_sizes=sizes).audit())
    added = sum(row["image"] == "scene_23" for row in rows)
    detmap.convert(gt, "yolo", tmp_path / "fixed", fixes=rows, image_sizes=sizes)
    assert len((tmp_path / "fixed/labels/scene_23.txt").read_text().splitlines()) == added > 0


@pytest.mark.parametrize("is_audit_mapped", [True, False])
def test_a_class_map_applies_to_the_fixed_labels(is_audit_mapped):
    class_map = {"kite": "toy", "balloon": "toy", "cloud": None}
    audit = detmap.evaluate(GT, DT, class_map=class_map if is_audit_mapped else None).audit()
    rows = accepting(audit)
    raw = [
        row | {"suggested_class": "kite"} if row["suggested_class"] == "toy" else row
        for row in rows
    ]
    expected = detmap.evaluate(edited(LABELS, raw), DT, class_map=class_map)
    assert detmap.evaluate(GT, DT, fixes=rows, class_map=class_map).summary == pytest.approx(
        expected.summary, nan_ok=True
    )


def with_records(change):
    return LABELS | {"annotations": change(copy.deepcopy(LABELS["annotations"]))}


@pytest.mark.parametrize(
    "labels",
    [
        with_records(lambda records: records[1:]),
        with_records(
            lambda records: [
                each | {"bbox": [each["bbox"][0] + 2, *each["bbox"][1:]]} for each in records
            ]
        ),
        with_records(lambda records: [each | {"id": each["id"] + 1} for each in records]),
        with_records(lambda records: [each | {"category_id": 1} for each in records]),
        LABELS
        | {
            "images": [each | {"file_name": f"other_{each['id']}.jpg"} for each in LABELS["images"]]
        },
    ],
)
def test_decisions_on_other_labels_are_refused(labels):
    with pytest.raises(detmap.InputError, match="made on other labels"):
        detmap.evaluate(labels, DT, fixes=FIXTURES / "decisions-v1.csv")


@pytest.mark.parametrize("fix", ["add", "change-class", "move", "remove"])
def test_no_fix_is_applied_twice(fix, decisions):
    one = [next(row for row in decisions if row["fix"] == fix)]
    with pytest.raises(detmap.InputError, match="applied already"):
        detmap.evaluate(edited(LABELS, one), DT, fixes=one)


def test_a_label_s_twin_is_not_removed_after_it(decisions):
    twins = [{"boxes": [[0, 0, 9, 9]] * 2, "labels": [1, 1]}]
    found = [{"boxes": [[0, 0, 9, 9]], "labels": [1], "scores": [1]}]
    row = dict.fromkeys(decisions[0]) | {"image": 0, "fix": "remove", "decision": "accepted"}
    row |= {"object_index": 0, "object_class": 1, "duplicate_of": 1}
    row |= {"object_x1": 0, "object_y1": 0, "object_x2": 9, "object_y2": 9}
    assert detmap.evaluate(twins, found, fixes=[row]).map == pytest.approx(1)
    with pytest.raises(detmap.InputError, match="applied already"):
        detmap.evaluate([{"boxes": [[0, 0, 9, 9]], "labels": [1]}], found, fixes=[row])


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"decision": "acepted"}, {}, "the decision is 'acepted'"),
        ({"fix": "shift"}, {}, "choose from add"),
        ({"suggested_x2": None}, {}, "needs a suggested box"),
        ({"fix": "change-class", "suggested_class": "kyte"}, {}, "has no class 'kyte'"),
        ({"fix": "remove"}, {}, "another fix for label 87"),
        ({"suggested_x1": 230}, {}, "another fix for label 87"),
        ({}, {"iou_type": "segm"}, "has only a box"),
    ],
)
def test_refusals(change, options, message, decisions):
    move = next(row for row in decisions if row["object_index"] == 87)
    with pytest.raises(detmap.InputError, match=message):
        detmap.evaluate(GT, DT, fixes=[move, move | change], **options)


def test_masks_take_the_fixes_that_need_no_shape(decisions):
    rows = [row for row in decisions if row["fix"] in ("remove", "change-class")]
    result = detmap.evaluate(GT, DT, fixes=rows, iou_type="segm")
    assert_same_arrays(result, run_pycocotools(edited(LABELS, rows), RESULTS, "segm"))


def test_a_comparison_gives_the_difference_without_them_too(decisions, tmp_path):
    plain = detmap.compare(GT, DT, DT_B, resamples=100, nms=0.4)
    fixed = detmap.compare(GT, DT, DT_B, resamples=100, nms=0.4, fixes=decisions)
    assert fixed.without_fixes.difference == pytest.approx(plain.difference)
    assert fixed.difference.value < 0 < plain.difference.low
    assert "fixes-decide" in dict(fixed.warnings)
    assert fixed.to_dict()["without_fixes"]["verdict"] == "better"
    ranked = detmap.rank(GT, {"a": DT, "b": DT_B}, resamples=20, nms=0.4, fixes=decisions)
    assert ranked.without_fixes == {"a": plain.a.value, "b": plain.b.value}
    a, b = (detmap.evaluate(GT, each, fixes=decisions) for each in (DT, DT_B))
    a.report(tmp_path / "report.html", other=b, resamples=20)
    assert "Without the fixes" in (tmp_path / "report.html").read_text(encoding="utf-8")
    a.save(tmp_path / "a.npz")
    assert "fixes-decide" in dict(
        detmap.compare(None, tmp_path / "a.npz", b, resamples=20).warnings
    )


def test_commands_that_cannot_apply_them_say_so(cli, decisions, tmp_path):
    path = saved(tmp_path / "decisions.csv", decisions)
    detmap.evaluate(GT, DT).save(old := tmp_path / "old.npz")
    detmap.evaluate(GT, DT).audit().save(tmp_path / "findings.csv")
    for words, message in [
        (("compare", old, old, "--fixes", path), "finished result"),
        (
            ("convert", DT, "--to", "coco", "-o", tmp_path / "dt.json", "--fixes", path),
            "detections",
        ),
        (("convert", GT, "--to", "csv", "-o", path, "--fixes", path), "one of the inputs"),
        (("eval", GT, DT, "--fixes", tmp_path / "findings.csv"), "no column `decision`"),
        (("eval", GT, DT, "--fixes", GT), "no such table"),
        (("track", GT, DT, "--fixes", path), "--fixes"),
    ]:
        run = cli(*words)
        assert (run.status, message in run.err) == (2, True), run.err


def test_a_class_that_is_corrected_beside_a_move(decisions):
    move = next(row for row in decisions if row["object_index"] == 87) | {"suggested_class": "car"}
    expected = edited(LABELS, [move, move | {"fix": "change-class"}])
    assert_same_arrays(detmap.evaluate(GT, DT, fixes=[move]), run_pycocotools(expected, RESULTS))


@pytest.mark.parametrize(
    ("protocol", "paths"),
    [("crowdhuman", ("gt.odgt", "dt.odgt")), ("visdrone", ("annotations", "results"))],
)
def test_a_challenge_takes_its_own_audit(protocol, paths):
    gt, dt = (FIXTURES / "driving" / protocol / each for each in paths)
    plain = detmap.evaluate(gt, dt, protocol=protocol)
    assert (
        detmap.evaluate(gt, dt, protocol=protocol, fixes=accepting(plain.audit())).map > plain.map
    )
