import json

import numpy as np
import pytest
import shapely

import detmap

SHELL = [[0, 0], [10, 0], [10, 10], [0, 10], [0, 0]]
HOLE = [[1, 1], [9, 1], [9, 6], [1, 6], [1, 1]]
SQUARE = {"type": "Polygon", "coordinates": [SHELL]}


def feature(geometry=SQUARE, **properties):
    return {"type": "Feature", "properties": properties, "geometry": geometry}


def collection(*features):
    return {"type": "FeatureCollection", "features": list(features)}


def save(path, document):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(document), "utf-8-sig")
    return path


def evaluate(gt, dt, **options):
    return detmap.evaluate(gt, dt, **{"iou_type": "polygon"} | options)


def test_files_give_the_figures_of_shapely_geometries(tmp_path):
    rng = np.random.default_rng(0)
    sides = {"gt": [], "dt": []}
    for tile in range(3):
        centres = rng.random((8, 2)) / 100 + [13.4, 52.5]
        for side, images in sides.items():
            moved = centres + rng.normal(0, 3e-6, centres.shape)
            courts = shapely.buffer(shapely.points(moved), 1e-4).tolist()
            courts = [each - each.buffer(-5e-5) for each in courts]
            shapes = [courts[0] | courts[1], *courts[2:]]
            labels, scores = rng.choice(["barn", "house"], 7), rng.random(7)
            images.append({"polygons": shapes, "labels": labels == "house", "scores": scores})
            features = [
                feature(shape.__geo_interface__, label=label, confidence=score, name="Town Hall")
                for shape, label, score in zip(shapes, labels, scores, strict=True)
            ]
            images[-1]["labels"] = images[-1]["labels"].astype(int)
            save(tmp_path / side / f"tile_{tile}.geojson", collection(*features))
    result, expected = evaluate(tmp_path / "gt", tmp_path / "dt"), evaluate(*sides.values())
    assert list(result.per_class) == ["barn", "house"]
    assert 0 < expected.map < 1
    np.testing.assert_array_equal(result.precision[..., 0, :], expected.precision[..., 0, :])
    assert np.isnan(result.summary["APs"])


@pytest.mark.parametrize("suffix", [".geojson", ".json"])
def test_two_lone_files_are_one_scene(tmp_path, cli, suffix):
    courtyard = {"type": "Polygon", "coordinates": [SHELL, HOLE]}
    gt = save(tmp_path / f"survey{suffix}", collection(feature(courtyard, name="Town Hall")))
    dt = save(tmp_path / f"model{suffix}", collection(feature(score=0.9)))
    for iou_type, expected in (("polygon", 0.3), ("obb", 1), ("bbox", 1)):
        document = cli("eval", gt, dt, "--iou-type", iou_type, "--json").json
        assert document["map"] == pytest.approx(expected)
        assert document["summary"]["APs"] is None
        assert not document["warnings"]
    assert "--iou-type polygon" in cli("eval", gt, dt, "--iou-type", "segm").err


def test_features_may_name_their_images_and_flags(tmp_path):
    truth = [
        feature(image_id="a.tif"),
        feature(image_id="b.tif"),
        feature(image_id="c", crowd=True),
    ]
    gt = save(tmp_path / "gt.json", collection(*truth))
    result = evaluate(gt, collection(feature(ImageId="b", Score="0.5")))
    assert result.map == pytest.approx(51 / 101)


@pytest.mark.parametrize(
    "geometry",
    [
        {"type": "Polygon", "coordinates": [SHELL[:-1]]},
        {"type": "Polygon", "coordinates": [[[x, y, 0.0] for x, y in SHELL[::-1]]]},
        {"type": "MultiPolygon", "coordinates": [[], [SHELL]]},
        {"type": "GeometryCollection", "geometries": [{"type": "Point"}, SQUARE]},
    ],
)
def test_any_spelling_of_a_polygon(geometry):
    assert evaluate(feature(geometry), feature(score=1)).map == pytest.approx(1)


def test_features_without_polygons_are_left_out_aloud():
    others = feature(None), feature({"type": "Point", "coordinates": [1, 2]})
    result = evaluate(collection(feature(), *others), collection())
    assert result.map == 0
    assert "feature 2 has no polygon" in dict(result.warnings)["skipped-shapes"]


@pytest.mark.parametrize(
    ("faulty", "cause"),
    [
        ({"coordinates": [[[0, 0], [9, 9], [9, 0], [0, 9]]]}, "invalid: Self-intersection"),
        ({"coordinates": [HOLE, SHELL]}, "invalid: Hole lies outside"),
        ({"coordinates": SHELL}, "list of rings"),
        ({"coordinates": [[[0, 0], [1, 1]]]}, "three or more points"),
        ({"coordinates": [[[0, 0], [1, None], [1, 0]]]}, "finite"),
        ({"coordinates": [[[0, 0], [1, 1e200], [1, 0]]]}, "beyond"),
        ({"coordinates": None}, "list of rings"),
        (feature(label="barn", score="high"), "not a number"),
        (feature(label="barn"), "score is missing"),
        (feature(score=1), "class is missing"),
        (7, '"geometry"'),
    ],
)
def test_a_faulty_feature_is_refused_by_number(faulty, cause):
    if isinstance(faulty, dict) and "coordinates" in faulty:
        faulty = feature(SQUARE | faulty, label="barn", score=1)
    found = collection(feature(label="barn", score=1), faulty)
    with pytest.raises(detmap.InputError, match=f"the detections, feature 2: .*{cause}"):
        evaluate(feature(label="barn"), found)
