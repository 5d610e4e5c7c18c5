import json

import pytest

import detmap
from tests.support.derived_protocols import OPEN_IMAGES_V2

BOX = "0.1,0.5,0.1,0.5"
HEADER = "ImageID,LabelName,{},XMin,XMax,YMin,YMax\n"


def node(name, *children):
    return {"LabelName": name, "Subcategory": list(children)}


TREE = node(
    "/m/root",
    node("/m/animal", node("/m/pet", node("/m/dog")), node("/m/fox") | {"Part": [node("/m/ear")]}),
    node("/m/helper", node("/m/dog")),
)


@pytest.fixture
def evaluate(tmp_path):
    """Every box is in one place. Objects are "image,class", detections "image,class,score"."""

    def run(objects, detections, labels=None, tree=None, **options):
        files = {
            "gt.csv": HEADER.format("IsGroupOf") + "".join(f"{row},0,{BOX}\n" for row in objects),
            "dt.csv": HEADER.format("Score") + "".join(f"{row},{BOX}\n" for row in detections),
            "labels.csv": "\ufeffImageID,LabelName,Confidence\r\n" + "\r\n".join(labels or ()),
            "tree.json": tree if isinstance(tree, str) else json.dumps(tree),
        }
        for name, text in files.items():
            (tmp_path / name).write_text(text, "utf-8")
        return detmap.evaluate(
            tmp_path / "gt.csv",
            tmp_path / "dt.csv",
            protocol="openimages",
            image_labels=labels and tmp_path / "labels.csv",
            hierarchy=tree and tmp_path / "tree.json",
            **options,
        )

    return run


def class_aps(result):
    return {name: row["AP"] for name, row in result.per_class.items() if row["objects"]}


@pytest.mark.parametrize(
    ("label", "tree", "dog", "pet"),
    [
        ("b,/m/fox,0", TREE, 1, 1),
        ("b,/m/dog,0", TREE, 0.5, 1),
        ("b,/m/dog,1", TREE, 0.5, 0.5),
        ("b,/m/animal,0", TREE, 0.5, 0.5),
        ("b,/m/animal,1", TREE, 1, 1),
        ("b,/m/animal,0", None, 1, None),
        ("b,/m/dog,0", None, 0.5, None),
    ],
)
def test_presence_verifies_ancestors_and_absence_descendants(evaluate, label, tree, dog, pet):
    dt = [
        f"{place},{name},{score}" for place, score in ("a1", "b2") for name in ("/m/dog", "/m/pet")
    ]
    result = evaluate(["a,/m/dog"], dt, ["a,/m/dog,1", "elsewhere,/m/dog,0", label], tree)
    above = {"/m/pet": pet, "/m/animal": 0, "/m/helper": 0} if tree else {}
    assert class_aps(result) == {"/m/dog": dog, **above}


def test_ground_truth_that_is_expanded_already_stays_as_it_is(evaluate):
    for objects in (["a,/m/fox"], ["a,/m/fox", "a,/m/animal"]):
        result = evaluate(objects, ["a,/m/animal,0.5"], tree=TREE)
        assert class_aps(result) == {"/m/fox": 0, "/m/animal": 1}
    mixed = evaluate(["a,/m/fox", "b,/m/animal"], ["a,/m/animal,0.5"], tree=TREE)
    assert mixed.per_class["/m/animal"]["objects"] == 2


@pytest.mark.parametrize("dt", ["/m/pet", "Pet"])
def test_ancestors_take_their_names(evaluate, dt):
    names = {f"/m/{name.lower()}": name for name in ("Dog", "Pet", "Animal", "Helper")}
    detections = [f"a,{dt},1", f"b,{dt},2"]
    result = evaluate(["a,/m/dog"], detections, ["b,/m/animal,0"], TREE, names=names)
    assert class_aps(result) == {"Dog": 0, "Pet": 0.5, "Animal": 0, "Helper": 0}


def test_a_class_outside_the_hierarchy_is_named(evaluate):
    result = evaluate(["a,/m/dog", "a,/m/ear"], ["a,/m/dog,1"], tree=TREE)
    assert "'/m/ear'" in dict(result.warnings)["classes-not-in-hierarchy"]


def chain(depth):
    return node(f"/m/{depth}", *([chain(depth - 1)] if depth else []))


@pytest.mark.parametrize(
    ("labels", "tree", "cause"),
    [
        (["a,/m/dog,0.9"], None, "line 2: .*human-verified"),
        (["a,/m/dog,1", "a,,1"], None, "line 3: .*empty"),
        (["a,/m/dog"], None, "2 fields"),
        (["z,/m/dog,1"], None, "no label for any image"),
        (["a,Dog,1"], None, "names="),
        (None, node("/m/root", node("Dog")), "none of the classes"),
        (None, [TREE], "not an Open Images hierarchy"),
        (None, node("/m/root", {"name": "dog"}), "LabelName"),
        (None, node("/m/root", node("/m/dog", node("/m/dog"))), "of itself"),
        (None, chain(70), "limit of 64 ancestors"),
        (None, '{"Subcategory": [' * 10**5, "nests deeper"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_faulty_side_file_is_refused(evaluate, labels, tree, cause):
    with pytest.raises(detmap.InputError, match=cause):
        evaluate(["a,/m/dog"], ["a,/m/dog,1"], labels, tree)


@pytest.mark.parametrize("index", range(3), ids=["hierarchy", "flat", "v2"])
def test_public_data(shared, index):
    folder = shared / "data" / "open-images"
    figures = json.loads((folder / "expected.json").read_text())["cases"][index]["figures"]
    result = detmap.evaluate(
        folder / "boxes.csv",
        folder / "predictions.csv",
        protocol=OPEN_IMAGES_V2 if index == 2 else "openimages",
        image_labels=folder / "labels.csv" if index < 2 else None,
        hierarchy=folder / "hierarchy.json" if index == 0 else None,
    )
    assert class_aps(result) == pytest.approx(figures["per_class"], abs=1e-6)
    assert not result.warnings


def test_an_object_merged_with_its_parent_counts_once(evaluate):
    result = evaluate(["a,/m/fox"], ["a,/m/fox,1"], tree=TREE, class_map={"/m/fox": "/m/animal"})
    assert (class_aps(result), result.per_class["/m/animal"]["objects"]) == ({"/m/animal": 1}, 1)
