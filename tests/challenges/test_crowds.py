"""CrowdHuman and VisDrone."""

import json

import pytest

import detmap
from tests.support import plain_benchmarks
from tests.support.crowds import write_crowdhuman, write_visdrone


def visdrone(folder, **options):
    options = {"protocol": "visdrone", "image_sizes": folder / "sizes.json"} | options
    return detmap.evaluate(folder / "annotations", folder / "results", **options)


def codes(result):
    return [each.code for each in result.warnings]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("protocol", "name", "key"),
    [("crowdhuman", "dt", "fbox"), ("crowdhuman-head", "dt_head", "hbox")],
)
@pytest.mark.heavy
def test_crowdhuman_equals_plain_loops(tmp_path, seed, protocol, name, key):
    write_crowdhuman(tmp_path, 30, seed)
    paths = tmp_path / "gt.odgt", tmp_path / f"{name}.odgt"
    result = detmap.evaluate(*paths, protocol=protocol)
    assert list(result.summary) == ["AP", "MR", "recall"]
    assert result.stats == pytest.approx(plain_benchmarks.crowdhuman(*paths, key), abs=1e-12)


def odgt(folder, change=lambda records: records):
    boxes = [[20 * at, 0, 10, 30] for at in range(4)]
    labels = [
        {"ID": "a", "gtboxes": [{"tag": "person", "fbox": box} for box in boxes]},
        {"ID": "b"},
    ]
    found = [{"box": box, "score": 0.5} for box in boxes]
    results = [{"ID": "a", "width": 99, "height": 99, "dtboxes": found}, {"ID": "b", "dtboxes": []}]
    for name, records in (("gt", labels), ("dt", change(results))):
        (folder / f"{name}.odgt").write_text("\n".join(map(json.dumps, records)))
    return detmap.evaluate(folder / "gt.odgt", folder / "dt.odgt", protocol="crowdhuman")


def test_a_perfect_detector_loses_the_first_step_of_recall(tmp_path):
    result = odgt(tmp_path)
    assert result.summary == {"AP": 0.75, "MR": 0, "recall": 1}
    assert codes(result) == ["too-few-objects"]


def test_crowdhuman_warns_of_missing_sizes(tmp_path):
    assert "image-sizes-unknown" in codes(odgt(tmp_path, lambda r: [r[0] | {"width": None}, r[1]]))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda records: records[:1], "no line for 1 of the 2"),
        (lambda records: [*records, {"ID": "c"}], "no line for 1 of the 3"),
        (lambda records: records * 2, "earlier line"),
        (lambda records: [records[0], {"ID": "b", "dtboxes": [{"box": [1, 2]}]}], "'b', box 1"),
        (lambda _: [{"ID": "a", "dtboxes": [{"hbox": [1, 2, 3, 4]}]}], "crowdhuman-head"),
        (lambda _: [{"ID": "a", "gtboxes": []}], "swapped"),
    ],
)
def test_bad_odgt_is_refused(tmp_path, change, message):
    with pytest.raises(detmap.InputError, match=message):
        odgt(tmp_path, change)


@pytest.mark.parametrize(("seed", "strays"), [(0, 8), (1, 8), (2, 600)])
@pytest.mark.heavy
def test_visdrone_equals_plain_loops(tmp_path, seed, strays):
    write_visdrone(tmp_path, 4, seed, strays)
    result = visdrone(tmp_path)
    assert list(result.summary) == ["AP", "AP50", "AP75", "AR1", "AR10", "AR100", "AR500"]
    assert result.stats == pytest.approx(plain_benchmarks.visdrone(tmp_path), abs=1e-12)
    assert "unsorted-detections" in codes(result)


def test_classes_that_are_left_out_still_use_up_visdrones_caps(tmp_path):
    write_visdrone(tmp_path, 4, strays=900)
    chosen = visdrone(tmp_path, only_classes=["car"])
    assert chosen.per_class == {"car": visdrone(tmp_path).per_class["car"]}


def test_visdrone_takes_lines_that_end_in_a_comma_and_warns_of_missing_sizes(tmp_path):
    write_visdrone(tmp_path, is_sorted=True)
    expected = visdrone(tmp_path)
    for path in tmp_path.glob("*/*.txt"):
        path.write_bytes(path.read_bytes().replace(b"\n", b",\r\n"))
    assert visdrone(tmp_path).summary == expected.summary and not expected.warnings
    assert codes(visdrone(tmp_path, image_sizes=None)) == ["image-sizes-unknown"]


def test_visdrone_reads_the_sizes_of_pictures(tmp_path):
    from PIL import Image

    write_visdrone(tmp_path)
    (tmp_path / "images").mkdir()
    for name, size in json.loads((tmp_path / "sizes.json").read_text()).items():
        Image.new("L", size).save(tmp_path / "images" / f"{name}.jpg")
    result = visdrone(tmp_path, image_sizes=None, images=tmp_path / "images")
    assert result.summary == visdrone(tmp_path).summary
    assert "image-sizes-unknown" not in codes(result)
