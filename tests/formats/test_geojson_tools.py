"""GeoJSON whose class lies under another key, or whose shapes cross the antimeridian."""

import pytest

import detmap


def rectangle(west, east):
    return [[[west, 10], [east, 10], [east, 11], [west, 11], [west, 10]]]


def collection(*features):
    return {
        "type": "FeatureCollection",
        "features": [
            {
                "type": "Feature",
                "geometry": {"type": "MultiPolygon", "coordinates": parts},
                "properties": own,
            }
            for parts, own in features
        ],
    }


def sides(properties):
    """Three objects, of which the detections give the last the wrong class."""
    return [
        collection(
            *(
                ([rectangle(2 * n, 2 * n + 1)], properties(name) | extra)
                for n, name in enumerate(names)
            )
        )
        for names, extra in (("aab", {}), ("aac", {"score": 0.9}))
    ]


@pytest.mark.parametrize(
    "properties",
    [
        lambda name: {"objectType": "annotation", "classification": {"name": name, "color": [1]}},
        lambda name: {"classification": f'{{"name": "{name}"}}'},
        lambda name: {"tags": {"label": name}, "name": "Town hall"},
        lambda name: {"type_id": ord(name), "cat_id": "1040010028371A00"},
        lambda name: {"label": name, "classification": "public"},
    ],
)
def test_class_keys(properties):
    assert detmap.evaluate(*sides(properties)).map == pytest.approx(0.5)


@pytest.mark.parametrize("key", ["crop", "name", "tree_species"])
def test_an_unknown_class_key_gets_a_warning(key):
    gt, dt = sides(lambda name: {key: name, "source": "survey"})
    assert repr(key) in dict(detmap.evaluate(gt, dt).warnings)["class-property-not-read"]
    assert detmap.evaluate(gt, dt, class_agnostic=True).warnings == []


@pytest.mark.parametrize("iou_type", ["bbox", "polygon", "obb"])
@pytest.mark.parametrize(
    ("parts", "iou"),
    [
        ([rectangle(179.5, 180), rectangle(-180, -178)], 2.5 / 3),
        ([rectangle(179.5, -178)], 2.5 / 3),
        ([rectangle(-180, -178)], 2 / 3),
        ([rectangle(179, 182)], 1),
    ],
)
def test_shapes_across_the_antimeridian(parts, iou, iou_type):
    far = [rectangle(-1, 1)]
    gt = collection(([rectangle(179, 180), rectangle(-180, -178)], {}), (far, {}))
    dt = collection((parts, {"score": 0.5}), (far, {"score": 0.9}))
    assert detmap.evaluate(gt, dt, iou_type=iou_type, iou=iou - 0.01).map == pytest.approx(1)
    if iou < 1:
        assert detmap.evaluate(gt, dt, iou_type=iou_type, iou=iou + 0.01).map < 0.6
