"""Less usual parts of each format, each seen in the figures of a file or two."""

import json

import pytest
from PIL import Image

import detmap

BOX = "<bndbox><xmin>10</xmin><ymin>20</ymin><xmax>50</xmax><ymax>80</ymax></bndbox>"
VOC_CAR = f"<annotation><object><name>car</name>{BOX}</object></annotation>"
FOUND_CAR = "car 0.9 10 20 50 80"
SQUARES = ["0,0;10,0;10,10;0,10", "20,0;30,0;30,10;20,10"]


@pytest.fixture
def folder(tmp_path):
    """Write a folder of text files, given by their names."""

    def write(name, files):
        (tmp_path / name).mkdir()
        for file, text in files.items():
            (tmp_path / name / file).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name / file).write_text(text, encoding="utf-8")
        return tmp_path / name

    return write


@pytest.fixture
def cvat(folder):
    return lambda body: folder("gt", {"gt.xml": f"<annotations>{body}</annotations>"}) / "gt.xml"


def counted(gt, **options):
    """The objects that recall counts, per class."""
    rows = detmap.evaluate(gt, [], **options).per_class
    return {name: row["objects"] for name, row in rows.items()}


def is_exact(gt, dt, **options):
    """Whether the detections are the objects, to within rounding."""
    return detmap.evaluate(gt, dt, iou=0.999, **options).map == pytest.approx(1)


@pytest.mark.parametrize(("difficulty", "objects"), [("", 2), (0, 2), (1, 1), (2, 1)])
def test_any_dota_difficulty_but_zero_is_difficult(folder, difficulty, objects):
    lines = f"0 0 9 0 9 9 0 9 ship 0\n20 0 29 0 29 9 20 9 ship {difficulty}"
    assert counted(folder("gt", {"a.txt": lines}), protocol="dota") == {"ship": objects}


def test_a_rotated_box_in_text_may_be_difficult(folder):
    gt = folder("gt", {"a.txt": "ship 50 50 20 10 0.5\nship 90 90 20 10 0.5 1"})
    assert counted(gt, protocol="dota") == {"ship": 1}


def test_voc_objects_may_be_wrapped_in_a_list(folder):
    car, bus = (f"<object><name>{name}</name>{BOX}</object>" for name in ("car", "bus"))
    gt = folder("gt", {"a.xml": f"<annotation>{car}<objects>{bus}{bus}</objects></annotation>"})
    assert counted(gt) == {"bus": 2, "car": 1}


@pytest.mark.parametrize("tag", ["score", "confidence"])
def test_a_voc_detection_has_a_score_or_a_confidence(folder, tag):
    dt = folder("dt", {"a.xml": VOC_CAR.replace("</name>", f"</name><{tag}>0.25</{tag}>")})
    assert detmap.evaluate(folder("gt", {"a.xml": VOC_CAR}), dt).curve().scores[-1] == 0.25


@pytest.mark.parametrize("given", ["", "Annotations"])
def test_a_voc_split_is_listed_in_the_folder_or_beside_it(folder, given):
    labels = {f"Annotations/{image}.xml": VOC_CAR for image in "abc"}
    root = folder("VOC2012", labels | {"ImageSets/Main/val.txt": "a\nc\n"})
    assert counted(root / given, split="val") == {"car": 2}


def test_a_cvat_track_has_no_object_in_the_frame_that_it_has_left(cvat):
    boxes = (
        f'<box frame="{frame}" outside="{outside}" xtl="0" ytl="0" xbr="9" ybr="9"/>'
        for frame, outside in enumerate([0, 0, 1])
    )
    assert counted(cvat(f'<track label="car">{"".join(boxes)}</track>')) == {"car": 2}


def polygon(points, label="car", group=0, inner=""):
    return f'<polygon label="{label}" group_id="{group}" points="{points}">{inner}</polygon>'


def image(name, *shapes):
    return f'<image name="{name}.jpg">{"".join(shapes)}</image>'


@pytest.mark.parametrize("name", ["iscrowd", "is_crowd"])
@pytest.mark.parametrize(("group", "objects"), [(0, 1), (1, 0)])
def test_a_cvat_object_is_a_crowd_if_any_part_is(cvat, name, group, objects):
    crowd = polygon(SQUARES[1], group=group, inner=f'<attribute name="{name}">true</attribute>')
    assert counted(cvat(image("a", polygon(SQUARES[0], group=group), crowd))) == {"car": objects}


@pytest.mark.parametrize(("group", "cars"), [(0, 4), (1, 2)])
def test_a_cvat_group_joins_the_parts_of_one_class_in_one_image(cvat, group, cars):
    parts = [polygon(points, group=group) for points in SQUARES]
    gt = cvat(image("a", *parts, polygon(SQUARES[0], "driver", group)) + image("b", *parts))
    assert counted(gt) == {"car": cars, "driver": 1}


def labelme(*shapes):
    return json.dumps({"shapes": [{"label": "car"} | shape for shape in shapes]})


@pytest.mark.parametrize("mark", [{"difficult": True}, {"flags": {"difficult": True}}])
def test_a_labelme_shape_may_be_difficult(folder, mark):
    plain = {"shape_type": "rectangle", "points": [[10, 20], [50, 80]]}
    gt = folder("gt", {"a.json": labelme(plain, plain | mark)})
    assert counted(gt, protocol="voc12") == {"car": 1}


def coco(*marks, **image_fields):
    car = {"image_id": 1, "category_id": 0, "bbox": [10, 20, 40, 60]}
    return {
        "images": [{"id": 1, "file_name": "a.jpg"} | image_fields],
        "categories": [{"id": 0, "name": "car"}],
        "annotations": [car | mark for mark in marks],
    }


@pytest.mark.parametrize(("value", "objects"), [(0, 2), (None, 2), (1, 1), (2, 1), (-1, 1)])
def test_any_iscrowd_but_zero_is_a_crowd(value, objects):
    assert counted(coco({"iscrowd": 0}, {"iscrowd": value})) == {"car": objects}


def test_devkit_results_may_hold_widths_and_heights(folder):
    dt = folder("dt", {"comp4_det_test_car.txt": "a 0.9 10 20 40 60"})
    assert is_exact(coco({}), dt, dt_boxes="xywh")


def test_fractions_may_reach_past_the_edge(folder):
    gt = coco({"bbox": [-10, 20, 120, 60]}, width=100, height=200)
    assert is_exact(gt, folder("dt", {"a.txt": "0 0.5 0.25 1.2 0.3 0.9"}))


@pytest.mark.parametrize("unlabelled", ["0 0", "-1 -1"])
def test_a_yolo_keypoint_at_the_origin_or_below_is_unlabelled(folder, unlabelled):
    gt = folder("gt", {"a.txt": f"0 0.5 0.5 0.2 0.2 0.45 0.55 {unlabelled}"})
    dt = folder("dt", {"a.txt": "0 0.5 0.5 0.2 0.2 0.45 0.55 0.6 0.6 0.9"})
    assert is_exact(gt, dt, iou_type="keypoints", sigmas=[0.1, 0.1], image_sizes={"a": [100, 100]})


@pytest.fixture
def fractions(folder):
    """The car, in an image 100 wide and 200 high."""
    return folder("dt", {"a.txt": "0 0.3 0.25 0.4 0.3 0.9"})


@pytest.mark.parametrize("orientation", range(1, 9))
def test_pictures_have_their_size_as_shown(folder, fractions, orientation):
    pictures, exif = folder("images", {}), Image.Exif()
    exif[0x0112] = orientation
    Image.new("L", (200, 100) if orientation >= 5 else (100, 200)).save(
        pictures / "a.jpg", exif=exif
    )
    assert is_exact(coco({}), fractions, images=pictures)


@pytest.mark.parametrize(("stated", "pictured"), [((50, 50), (100, 200)), ((0, 0), (100, 200))])
def test_a_picture_gives_its_size_whatever_is_stated(folder, fractions, stated, pictured):
    pictures = folder("images", {})
    Image.new("L", pictured).save(pictures / "a.jpg")
    assert is_exact(coco({}, width=stated[0], height=stated[1]), fractions, images=pictures)


def test_the_ground_truth_s_size_outranks_that_of_the_detections(folder):
    header = "image,label,score,xmin,ymin,xmax,ymax,image_width,image_height"
    dt = folder("dt", {"dt.csv": f"{header}\na.jpg,car,0.9,0.1,0.1,0.5,0.4,640,640"}) / "dt.csv"
    assert is_exact(coco({}, width=100, height=200), dt)


def test_single_letters_in_another_case_are_other_classes(folder):
    gt = folder("gt", {"a.txt": "a 10 20 50 80\nB 10 20 50 80"})
    dt = folder("dt", {"a.txt": "A 0.9 10 20 50 80\nB 0.9 10 20 50 80"})
    rows = detmap.evaluate(gt, dt, protocol="voc12").per_class
    assert (rows["a"]["AP"], rows["B"]["AP"]) == (0, 1)


def test_a_class_joins_its_exact_name_before_another_spelling(folder):
    gt = folder("gt", {"a.xml": VOC_CAR, "b.xml": VOC_CAR.replace("car", "Car")})
    header = "image,label,category_id,score,xmin,ymin,xmax,ymax"
    rows = "a,car,1,0.9,10,20,50,80\nb,Car,2,0.9,10,20,50,80"
    assert is_exact(gt, folder("dt", {"dt.csv": f"{header}\n{rows}"}) / "dt.csv")


def test_an_image_is_not_guessed_among_names_that_differ_only_in_case(cvat, folder):
    gt = cvat(image("Street", polygon(SQUARES[0])) + image("STREET", polygon(SQUARES[1])))
    with pytest.raises(detmap.InputError, match="unknown image 'street'"):
        detmap.evaluate(gt, folder("dt", {"street.txt": FOUND_CAR}))
