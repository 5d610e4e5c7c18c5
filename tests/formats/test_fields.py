"""Files in no tool's layout: read by usual names, by stated fields, or as a refusal proposes."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import detmap
from detmap.data.coordinates import CoordinateUnits
from tests.support import format_writers as to
from tests.support.format_figures import assert_right, expected
from tests.support.format_writers import DETECTIONS, HEIGHT, IMAGES, NAMES, OBJECTS, WIDTH

LABELS = to.dataset(OBJECTS)
FAR_CORNERS = {"pixels": (WIDTH, HEIGHT), "fractions": (1, 1), "percent": (100, 100)}
FAR_CORNERS |= {"thousandths": (1000, 1000), "640x320": (640, 320)}


def numbers(box, layout="xyxy", units="pixels"):
    scale = np.array(FAR_CORNERS[units] * 2) / [WIDTH, HEIGHT, WIDTH, HEIGHT]
    x1, y1, x2, y2 = (np.array(box.corners) * scale).tolist()
    return {
        "xyxy": [x1, y1, x2, y2],
        "xywh": [x1, y1, x2 - x1, y2 - y1],
        "cxcywh": [(x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1],
        "yxyx": [y1, x1, y2, x2],
        "xxyy": [x1, x2, y1, y2],
    }[layout]


def by_image(boxes=DETECTIONS):
    return [(f"{image}.jpg", [box for box in boxes if box.image == image]) for image in IMAGES]


def lists(own, keys="boxes labels scores", **form):
    columns = [numbers(box, **form) for box in own], [b.name for b in own], [b.score for b in own]
    return dict(zip(keys.split(), columns, strict=False))


def record(box, keys="box label score", **form):
    return dict(zip(keys.split(), (numbers(box, **form), box.name, box.score), strict=False))


def save(folder, content, name="dt.json"):
    if isinstance(content, pd.DataFrame):
        path = folder / name.replace("json", "csv")
        content.to_csv(path, index=False)
        return path
    if isinstance(content, tuple):
        return to.write(folder / f"{name}l", "\n".join(map(json.dumps, content)))
    if isinstance(content, dict) and all(
        key.endswith((".json", ".txt", ".csv")) for key in content
    ):
        texts = {k: v if isinstance(v, str) else json.dumps(v) for k, v in content.items()}
        return to.write_all(folder / name[:2], texts)
    return to.write(folder / name, json.dumps(content))


def files(content, suffix=".json"):
    return {name.replace(".jpg", suffix): content(own) for name, own in by_image()}


def rows(own, separator):
    return "".join(separator.join(map(str, [*b.corners, b.score, b.label + 1])) + "\n" for b in own)


def by_class(own):
    return {name: [[*b.corners, b.score] for b in own if b.name == name] for name in NAMES}


USUAL = {
    "lists per file": files(lists),
    "lists per line": tuple({"file_name": name, **lists(own)} for name, own in by_image()),
    "prefixed lists": [
        {"img_path": name, "pred": lists(own, "pred_boxes pred_classes pred_scores")}
        for name, own in by_image()
    ],
    "lists by image": {name: lists(own) for name, own in by_image()},
    "lists by stem": {name[:-4]: lists(own) for name, own in by_image()},
    "records by image": {name: [*map(record, own)] for name, own in by_image()},
    "wrapped records": {
        "model": {"name": "small", "confidence": 0.001},
        "results": [{"source": name, "found": [*map(record, own)]} for name, own in by_image()],
    },
    "records with sizes": [
        {"image": name, "found": [record(b, "bbox class conf", layout="xywh") for b in own]}
        for name, own in by_image()
    ],
    "flat with a picture": [
        {"source": f"{b.image}.jpg", **record(b, "bbox class conf", layout="xywh")}
        for b in DETECTIONS
    ],
    "by id": [
        {"image_id": at, **lists(own), "labels": [box.label + 1 for box in own]}
        for at, (_, own) in enumerate(by_image(), 1)
    ],
    "a list per number": files(
        lambda own: (
            {
                key: [b.corners[at] for b in own]
                for at, key in enumerate(("xmin", "ymin", "xmax", "ymax"))
            }
            | {"labels": [b.name for b in own], "scores": [b.score for b in own]}
        )
    ),
    "a list of images": {
        "images": [name for name, _ in by_image()],
        **{
            key: [lists(own)[key] for _, own in by_image()] for key in ("boxes", "labels", "scores")
        },
    },
    "by image, beside settings": {"model": "small"}
    | {name: lists(own) for name, own in by_image()},
    "beside all the classes": [
        {"image": name, "class_names": NAMES, **lists(own)} for name, own in by_image()
    ],
    "the same frame throughout": files(lambda own: {"frame": 0, **lists(own)}),
    "pandas' columns": json.loads(
        pd.DataFrame(
            {"image": b.image + ".jpg", **record(b, "bbox label score", layout="xywh")}
            for b in DETECTIONS
        ).to_json()
    ),
    "columns": {"files": [f"{b.image}.jpg" for b in DETECTIONS], **lists(DETECTIONS)},
}


@pytest.mark.parametrize("name", USUAL)
def test_usual_names_need_no_option(name, tmp_path):
    assert_right(LABELS, save(tmp_path, USUAL[name]))


def test_the_dicts_that_evaluate_takes_score_alike_once_saved(tmp_path):
    gt = [
        lists(own, "boxes labels") | {"iscrowd": [at == 1 for at, _ in enumerate(own)]}
        for _, own in by_image(OBJECTS)
    ]
    dt = [lists(own) for _, own in by_image()]
    saved = detmap.evaluate(save(tmp_path, gt, "gt.json"), save(tmp_path, dt))
    assert list(saved.stats) == list(detmap.evaluate(gt, dt).stats) != expected()


# Each has its fields, and any other options that it needs.
OWN = {
    "lists": (
        tuple(
            {"uri": name[:-4], "out": lists(own, "b n p", layout="yxyx", units="fractions")}
            for name, own in by_image()
        ),
        "image=uri,class=out.n,box=out.b,score=out.p",
        {"dt_boxes": "yxyx"},
    ),
    "records": (
        [
            {
                "pic": name,
                "hits": [
                    record(b, "where what sure", layout="cxcywh", units="thousandths") for b in own
                ],
            }
            for name, own in by_image()
        ],
        "image=pic,class=hits.what,box=hits.where,score=hits.sure",
        {"dt_boxes": "cxcywh", "dt_units": "thousandths"},
    ),
    "four keys": (
        [
            {
                "pic": b.image,
                "kind": b.name,
                "p": b.score,
                "at": dict(zip("lrtb", numbers(b, "xxyy", "percent"), strict=True)),
            }
            for b in DETECTIONS
        ],
        "image=pic,class=kind,box=at.l,at.r,at.t,at.b,score=p",
        {"dt_boxes": "xxyy", "dt_units": "percent"},
    ),
    "rows per file": (
        files(lambda own: [[*b.corners, b.score, b.label + 1] for b in own]),
        "box=0,1,2,3,score=4,class=5",
        {},
    ),
    "rows by image": (
        {name: [[b.name, b.score, *b.corners] for b in own] for name, own in by_image()},
        "image=*,class=*.0,score=*.1,box=*.2,*.3,*.4,*.5",
        {},
    ),
    "rows by class and image": (
        {name: {image: by_class(own)[name] for image, own in by_image()} for name in NAMES},
        "class=*,image=*.*,box=*.*.0,*.*.1,*.*.2,*.*.3,score=*.*.4",
        {},
    ),
    "an id of another name, out of order": (
        [{"name": name[:-4], **lists(own)} for name, own in by_image()[::-1]],
        "image=name",
        {},
    ),
    "a score in each box": (
        [
            {
                "image": name,
                "boxes": [[*b.corners, b.score] for b in own],
                "labels": [b.name for b in own],
            }
            for name, own in by_image()
        ],
        "box=boxes.0,boxes.1,boxes.2,boxes.3,score=boxes.4",
        {},
    ),
    "names with spaces": (
        files(
            lambda own: "".join(
                f"{' '.join(map(str, b.corners))} {b.score} {b.name}\n" for b in own
            ),
            ".txt",
        ),
        "box=0,1,2,3,score=4,class=5",
        {},
    ),
    "rows by class": (files(by_class), "class=*,box=*.0,*.1,*.2,*.3,score=*.4", {}),
    "grouped by class": (
        files(
            lambda own: [
                {
                    "kind": n,
                    "places": [b.corners for b in own if b.name == n],
                    "p": [b.score for b in own if b.name == n],
                }
                for n in NAMES
            ]
        ),
        "class=kind,box=places,score=p",
        {},
    ),
    "points": (
        files(
            lambda own: [
                {"quad": np.reshape(b.ring, (4, 2)).tolist(), "kind": b.name, "p": b.score}
                for b in own
            ]
        ),
        "class=kind,box=quad,score=p",
        {},
    ),
    "table": (
        pd.DataFrame(
            [[b.image + ".jpg", b.name, b.score, *b.xywh] for b in DETECTIONS],
            columns=["Bild", "Art", "p", "links", "oben", "breit", "hoch"],
        ),
        "image=Bild,class=Art,score=p,box=links,oben,breit,hoch",
        {},
    ),
    "table of lists": (
        pd.DataFrame([{"pic": name, **lists(own, "b n p")} for name, own in by_image()]),
        "image=pic,class=n,box=b,score=p",
        {},
    ),
    "table of records": (
        pd.DataFrame(
            [
                {"pic": name, "out": json.dumps([record(b, "b n p") for b in own])}
                for name, own in by_image()
            ]
        ),
        "image=pic,class=out.n,box=out.b,score=out.p",
        {},
    ),
    "text per file": (files(lambda own: rows(own, " "), ".txt"), "box=0,1,2,3,score=4,class=5", {}),
    "csv per file": (
        files(lambda own: "a,b,c,d,p,k\n" + rows(own, ","), ".csv"),
        "box=a,b,c,d,score=p,class=k",
        {},
    ),
    "nearly coco": (
        [
            {
                "image_id": each["image_id"],
                "category_id": each["category_id"],
                "rect_px": each["bbox"],
                "p": each["score"],
            }
            for each in to.results(DETECTIONS)
        ],
        "box=rect_px,score=p",
        {},
    ),
}


@pytest.mark.parametrize("name", OWN)
def test_stated_fields(name, tmp_path):
    content, fields, options = OWN[name]
    assert_right(LABELS, save(tmp_path, content), dt_fields=fields, **options)


@pytest.mark.parametrize("name", ["lists", "records", "rows by image", "table", "table of lists"])
def test_stated_fields_of_values_in_python(name):
    content, fields, options = OWN[name]
    assert_right(LABELS, content, dt_fields=fields, **options)


@pytest.mark.parametrize("name", ["table", "table of lists"])
def test_stated_fields_of_parquet(name, tmp_path):
    content, fields, _ = OWN[name]
    content.assign(name="run", width=1, height=1).to_parquet(tmp_path / "dt.parquet")
    assert_right(LABELS, tmp_path / "dt.parquet", dt_fields=fields)


def test_a_stated_column_may_be_in_any_letter_case(tmp_path):
    content, fields, _ = OWN["table"]
    assert_right(LABELS, save(tmp_path, content.rename(columns=str.upper)), dt_fields=fields)


def test_no_records_are_no_detections_whatever_the_fields(tmp_path):
    result = detmap.evaluate(LABELS, save(tmp_path, []), dt_fields=OWN["lists"][1])
    assert (result.map, [*dict(result.warnings)]) == (0, ["no-detections"])


def proposed(error):
    return shlex.split(re.search(r"fit best with (.*), which gives", error)[1])


@pytest.mark.parametrize("name", OWN)
@pytest.mark.heavy
def test_a_refusal_gives_the_options_and_their_figure(name, tmp_path, cli):
    gt, dt = to.coco(tmp_path / "gt", OBJECTS), save(tmp_path, OWN[name][0])
    refusal = cli("eval", gt, dt)
    assert refusal.status == 2 and "--dt-format" not in refusal.err
    assert f"which gives AP {expected()[0]:.3f}." in refusal.err, refusal.err
    run = cli("eval", gt, dt, *proposed(refusal.err), "--json")
    assert (run.json["map"], run.json["warnings"]) == (pytest.approx(expected()[0], abs=1e-12), [])


def test_the_ground_truth_is_described_by_the_detections(tmp_path, cli):
    labels = [
        {
            "pic": name,
            "things": [record(b, "at kind", layout="yxyx") | {"hidden": b.label == 0} for b in own],
        }
        for name, own in by_image(OBJECTS)
    ]
    gt, dt = save(tmp_path, labels, "gt.json"), save(tmp_path, USUAL["lists per line"])
    refusal = cli("eval", gt, dt).err
    assert "'pic', 'things.at', 'things.kind', 'things.hidden'" in refusal
    options = proposed(refusal)
    assert options == [
        "--gt-fields",
        "image=pic,class=things.kind,box=things.at",
        "--gt-boxes",
        "yxyx",
    ]
    assert cli("eval", gt, dt, *options, "--json").json["map"] == pytest.approx(expected()[0])
    ignored = cli("eval", gt, dt, *options, "--ignore", "hidden", "--json").json
    assert [each["objects"] for each in ignored["per_class"] if each["name"] == NAMES[0]] == [0]


@pytest.mark.parametrize(
    "both",
    [
        lambda own, found: {
            "ground_truth": [record(box, "bbox label") for box in own],
            "predictions": [record(box, "bbox label score") for box in found],
        },
        lambda own, found: (
            lists(own, "gt_boxes gt_labels") | lists(found, "pred_boxes pred_labels pred_scores")
        ),
        lambda own, found: (
            lists(own, "boxes labels") | lists(found, "pred_boxes pred_labels pred_scores")
        ),
    ],
    ids=["records", "prefixes", "one prefix"],
)
def test_a_log_of_both_sides_gives_each_its_own(both, tmp_path):
    pairs = zip(by_image(OBJECTS), by_image(), strict=True)
    log = save(tmp_path, [{"image": name} | both(own, found) for (name, own), (_, found) in pairs])
    assert_right(log, log)


def test_dicts_that_name_their_images_do_not_go_by_position():
    dt = [{"image": Path(name), **lists(own)} for name, own in by_image()[::-1]]
    assert_right(LABELS, dt)


def test_nested_records_keep_their_flags_and_angles(tmp_path):
    rows = [
        dict(zip(("cx", "cy", "w", "h"), numbers(box, "cxcywh"), strict=True))
        | {"angle": at / 30, "label": box.name, "difficult": int(at % 5 == 0), "image": box.image}
        for at, box in enumerate(OBJECTS)
    ]
    nested = [
        {
            "image": each,
            "objects": [
                {key: row[key] for key in row if key != "image"}
                for row in rows
                if row["image"] == each
            ],
        }
        for each in IMAGES
    ]
    dt, options = to.text(tmp_path / "dt", DETECTIONS), {"protocol": "voc12", "iou_type": "obb"}
    as_table = detmap.evaluate(pd.DataFrame(rows), dt, **options).map
    assert detmap.evaluate(save(tmp_path, nested, "gt.json"), dt, **options).map == as_table
    assert detmap.evaluate(pd.DataFrame(rows).assign(difficult=0), dt, **options).map != as_table


def test_a_layout_that_the_columns_spell_out_may_also_be_stated():
    rows = [[box.image, box.name, box.score, *numbers(box, "yxyx")] for box in DETECTIONS]
    table = pd.DataFrame(rows, columns=["file", "label", "score", "ymin", "xmin", "ymax", "xmax"])
    assert_right(LABELS, table, dt_boxes="yxyx")


def test_no_layout_is_claimed_where_none_fits(tmp_path):
    moved = [box._replace(image=IMAGES[IMAGES.index(box.image) - 5]) for box in DETECTIONS]
    content = [{"pic": name, "out": lists(own, "b n p")} for name, own in by_image(moved)]
    with pytest.raises(detmap.InputError, match=r"It may be read with dt_fields='image=pic,"):
        detmap.evaluate(LABELS, save(tmp_path, content))


def test_a_proposal_says_when_classes_need_names(tmp_path):
    content = files(
        lambda own: {
            "b": [b.corners for b in own],
            "k": [b.label + 50 for b in own],
            "p": [b.score for b in own],
        }
    )
    with pytest.raises(detmap.InputError, match=r"with all classes as one.*dt_names"):
        detmap.evaluate(LABELS, save(tmp_path, content))


def test_two_sets_of_boxes_are_not_chosen_between(tmp_path):
    content = files(lambda own: {"kept": lists(own), "raw": lists(own + own) | {"count": 2}})
    with pytest.raises(detmap.InputError, match="not under one usual name"):
        detmap.evaluate(LABELS, save(tmp_path, content))
    assert_right(LABELS, tmp_path / "dt", dt_fields="box=kept.boxes")


def test_a_stated_field_replaces_a_tools_own(tmp_path):
    content = files(
        lambda own: [
            {
                "box": dict(zip(("x1", "y1", "x2", "y2"), b.corners, strict=True)),
                "name": "thing",
                "confidence": b.score,
                "species": b.name,
            }
            for b in own
        ]
    )
    assert_right(LABELS, save(tmp_path, content), dt_fields={"class": "species"})


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ("box", "takes names and paths"),
        ("bbox=b", "no field 'bbox'"),
        ("box=a,b", "one path, or four"),
        ("box=out.c", "there is no 'out.c'. The records have the keys 'pic', 'out.b'"),
        ("image=pic,box=out.b,class=out.short", "record 1: out.short has 1 values, but out.b has"),
        ("image=pic,box=out.p", "must hold four numbers"),
        (7, "takes names and paths"),
    ],
)
def test_faulty_fields(fields, message, tmp_path):
    content = [
        {"pic": name, "out": lists(own, "b n p") | {"short": ["a"]}} for name, own in by_image()
    ]
    with pytest.raises(detmap.InputError, match=message):
        detmap.evaluate(LABELS, save(tmp_path, content), dt_fields=fields)


def test_fields_are_refused_by_name_for_other_formats(tmp_path):
    with pytest.raises(detmap.InputError, match="gt_fields= describes JSON or a table"):
        detmap.evaluate(to.voc(tmp_path / "gt", OBJECTS), [], gt_fields="class=kind")


def test_fields_serve_other_commands_and_a_config(tmp_path, cli):
    content, fields, _ = OWN["records"]
    gt, dt = to.coco(tmp_path / "gt", OBJECTS), save(tmp_path, content)
    text = f'dt_fields = "{fields}"\ndt_boxes = "cxcywh"\ndt_units = "thousandths"'
    config = "--config", to.write(tmp_path / "own.toml", text)
    assert cli("eval", gt, dt, *config, "--verify", "--json").json["verify"]["passed"]
    assert cli("compare", gt, dt, dt, *config).status == 0
    assert (
        cli("convert", dt, "--gt", gt, "--to", "coco", "-o", tmp_path / "out.json", *config).status
        == 0
    )
    assert_right(gt, tmp_path / "out.json")


# ---- Layouts and units, in every kind of reader --------------------------------------------------


def as_coco(place, four):
    results = [
        r | {"bbox": four(b)} for r, b in zip(to.results(DETECTIONS), DETECTIONS, strict=True)
    ]
    return save(place, results)


def as_text(place, four):
    return to.per_image(place / "dt", DETECTIONS, lambda b: [f'"{b.name}"', b.score, *four(b)])


def as_table(_place, four):
    return pd.DataFrame(
        {"file": b.image, "label": b.name, "score": b.score, "bbox": four(b)} for b in DETECTIONS
    )


def as_arrays(_place, four):
    return {name: lists(own) | {"boxes": np.array([*map(four, own)])} for name, own in by_image()}


@pytest.mark.parametrize("writer", [as_coco, as_text, as_table, as_arrays])
@pytest.mark.parametrize(
    ("layout", "units"),
    [("yxyx", "fractions"), ("xxyy", "percent"), ("xywh", "thousandths"), ("cxcywh", "640x320")],
)
def test_stated_layouts_and_units(writer, layout, units, tmp_path):
    dt = writer(tmp_path, lambda box: numbers(box, layout, units))
    assert_right(LABELS, dt, dt_boxes=layout, dt_units=units, score_position="first")


@pytest.mark.parametrize("layout", ["yxyx", "xxyy"])
@pytest.mark.parametrize("units", ["pixels", "fractions"])
def test_another_order_is_named_with_the_true_figure(layout, units, tmp_path):
    dt = save(tmp_path, files(lambda own: lists(own, layout=layout, units=units)))
    try:
        said = dict(detmap.evaluate(LABELS, dt).warnings)["boxes-look-transposed"]
    except detmap.InputError as error:  # fractions that are not corners have no usual meaning
        said = str(error)
    assert f"dt_boxes='{layout}'" in said and f"{expected()[0]:.3f}" in said


@pytest.mark.parametrize(
    ("units", "scale", "padding"),
    [("letterbox:640", 1.25, (0, 160)), ("longer-side:256", 0.5, (0, 0))],
)
def test_a_warning_of_resizing_gives_the_units_that_undo_it(units, scale, padding, tmp_path):
    dt = as_text(tmp_path, lambda box: (np.array(box.corners) * scale + padding * 2).tolist())
    assert f"dt_units='{units}'" in dict(detmap.evaluate(LABELS, dt).warnings)["boxes-look-resized"]
    assert_right(LABELS, dt, dt_units=units)


@pytest.mark.parametrize(
    ("size", "most", "resized"),
    [
        ((1280, 960), 1003520, (1148, 840)),
        ((1280, 960), 12845056, (1288, 952)),
        ((70, 42), 12845056, (56, 56)),  # halves round to even
        ((30, 20), 1003520, (84, 56)),
    ],
)
def test_the_sizes_of_qwens_inputs(size, most, resized):
    found = CoordinateUnits.parse(f"qwen:{most}").placement(np.array([size], float))[0]
    assert found.tolist() == [list(resized)]


@pytest.mark.parametrize("units", ["px", "640", "qwen:1x2", 1000])
def test_unknown_units_are_refused(units):
    with pytest.raises(detmap.InputError, match="dt_units= must be pixels, fractions"):
        detmap.evaluate(LABELS, [], dt_units=units)


def test_units_are_refused_for_masks_that_cannot_be_scaled():
    paths = "fixtures/sample/gt.json", "fixtures/sample/dt.json"
    with pytest.raises(detmap.InputError, match="dt_units= applies to boxes"):
        detmap.evaluate(*paths, iou_type="segm", dt_units="percent")
