import json

import numpy as np
import pytest

import detmap
from tests.support.oracles import run_pycocotools


@pytest.fixture
def data(sample):
    return [json.loads((sample / name).read_text()) for name in ("gt.json", "dt.json")]


def sizes(slices):
    return {
        attribute: {value: each.images for value, each in values.items()}
        for attribute, values in slices.by.items()
    }


def test_a_slice_equals_pycocotools_on_its_images(data):
    night = [image["id"] for image in data[0]["images"] if image["lighting"] == "night"]
    figures = detmap.evaluate(*data).slices("lighting", confidence=0.4).by["lighting"]["night"]
    reference = run_pycocotools(*data, imgIds=night)
    assert [figures.map, figures.summary["AP50"]] == reference.stats[:2].tolist()
    alone = detmap.evaluate(*data, only_images=night).thresholds(confidence=0.4).overall
    assert (figures.precision, figures.recall, figures.f) == alone[1:4]


def test_nested_listed_and_numeric_attributes(data):
    for index, image in enumerate(data[0]["images"]):
        image |= {"meta": {"tags": ["a", "b"][: index % 3]}, "speed": index, "site_id": index % 20}
    found = sizes(detmap.evaluate(*data).slices("meta.tags,speed,site_id,width"))
    assert found["meta.tags"] == {"a": 26, "b": 13, "(none)": 14}
    assert found["speed"] == {"0 to 9": 10, "10 to 19": 10, "20 to 29": 10, "30 to 39": 10}
    assert list(found["site_id"]) == [str(site) for site in range(20)]
    assert found["width"] == {"320": 40}


@pytest.mark.parametrize(
    "content",
    [
        "image,tag\nscene_01.jpg,wet\nscene_02.jpg,wet\nscene_02.jpg,fog\n",
        "\ufeffimage;tag\r\nscene_01; wet\r\n\r\n2;wet\r\nval/scene_02.png;fog;\r\nscene_03;\r\n",
        "sep=,\nMy tags,\n,\ntag,Image ID\nwet,1\nwet,2\nfog,2\n,\n",
        '{"scene_01.jpg": " wet ", "scene_02.jpg": ["wet", "fog"]}',
        '{"scene_01.jpg": "wet", "scene_02.jpg": ["wet", "fog"]}',
        '{"1": {"tag": "wet"}, "2": {"tag": ["fog", "wet"]}}',
    ],
)
def test_tag_files_as_people_save_them(data, tmp_path, content):
    (tmp_path / "tags").write_bytes(content.encode())
    slices = detmap.evaluate(*data).slices(tags=tmp_path / "tags")
    assert sizes(slices) == {"tag": {"fog": 1, "wet": 2, "(none)": 38}} and not slices.warnings


def test_tags_for_unknown_images_are_reported(data):
    (warning,) = detmap.evaluate(*data).slices(tags={1: "wet", "other.jpg": "dry"}).warnings
    assert warning.code == "tags-unknown-images" and "other.jpg" in warning.message


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "header"),
        (b"image,tag\nscene_01,a,b\n", "line 2"),
        (b"image,tag\nnowhere,a\n", "none of the images"),
        (b"image,occluded\nscene_01,0\nscene_01,1\n", "object.occluded"),
        (b"{broken", "not valid JSON"),
        (b"image,tag\nscene_01,\xe9t\xe9\n", "UTF-8"),
        (json.dumps({"1": [f"t{n}" for n in range(201)]}).encode(), "limit is 200"),
        (json.dumps({"1": dict.fromkeys(range(101), "a")}).encode(), "limit is 100"),
    ],
    ids=range(8),
)
def test_bad_tags_are_refused(sample, cli, tmp_path, content, cause):
    (tmp_path / "tags").write_bytes(content)
    run = cli("errors", sample / "gt.json", sample / "dt.json", "--tags", tmp_path / "tags")
    assert (run.status, run.out) == (2, "") and cause in run.err


def test_an_unknown_attribute_lists_the_known(data):
    with pytest.raises(detmap.InputError, match=r"'weather'.*lighting"):
        detmap.evaluate(*data).slices("weather")


def test_a_slice_of_objects_equals_pycocotools_with_the_others_out_of_range(data):
    gt, dt = data
    for index, record in enumerate(gt["annotations"]):
        record["attributes"] = {"occluded": index % 3 == 0} if index % 10 else {}
    slices = detmap.evaluate(gt, dt).slices("object.occluded")
    by_value = slices.by["object.occluded"]
    for name, value in (("True", True), ("False", False), ("(none)", None)):
        edited = [
            each if each["attributes"].get("occluded") is value else each | {"area": -1}
            for each in gt["annotations"]
        ]
        reference = run_pycocotools(gt | {"annotations": edited}, dt).stats
        figures = np.nan_to_num(list(by_value[name].summary.values()), nan=-1)
        assert figures.tolist() == reference.tolist()
        assert by_value[name].map_at_iou == pytest.approx(reference[1], abs=1e-12)
    assert sum(each.objects for each in by_value.values()) == len(gt["annotations"])
    assert "mAP   AP50" in str(slices)


def test_codes_are_not_cut_into_ranges(data):
    tags = {image: {"day": f"2024_01_{image:02}", "unit": f"{image:03}"} for image in range(1, 21)}
    found = sizes(detmap.evaluate(*data).slices(tags=tags))
    assert found["day"]["2024_01_15"] == found["unit"]["007"] == 1
