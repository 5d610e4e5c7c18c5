"""Language models' answers: what is sound counts, and a warning names the rest."""

import json
import re

import numpy as np
import pytest

import detmap
from detmap.formats.records.answers import CUT_SHORT, NO_BOX, UNSOUND_BOX, objects_in
from tests.support import format_writers as to
from tests.support.format_figures import reference_stats
from tests.support.format_writers import DETECTIONS, IMAGES, NAMES, OBJECTS

LABELS = to.dataset(OBJECTS)
CAT = {"bbox_2d": [1, 2, 3, 4], "label": "cat"}
TEXT = json.dumps(CAT)


@pytest.mark.parametrize(
    ("answer", "count", "fault"),
    [
        (
            f"Sure! Here are the [2] objects:\n```json\n[{TEXT}, {TEXT}]\n```\nAnything else?",
            2,
            None,
        ),
        (f'{{"objects": [{TEXT}]}}', 1, None),
        (str([CAT]), 1, None),
        (f"[{TEXT[:-1]},}},]", 1, None),
        (f"<think>Perhaps {TEXT}?</think>[{TEXT}]", 1, None),
        (f"[{TEXT[:-1]}, {TEXT[1:]}]", 2, None),
        ({"raw_response": f"[{TEXT}, {TEXT[:9]}"}, 1, CUT_SHORT),
        (f"<think>Perhaps {TEXT}, or", 0, CUT_SHORT),
        ("```json\n[]\n```", 0, None),
        ([CAT], 1, None),
        ("There are no objects in the image.", 0, NO_BOX),
        ("", 0, NO_BOX),
        (None, 0, NO_BOX),
        (f"```json\n[{TEXT}, {TEXT[:20]}", 1, CUT_SHORT),
        (f'{{"objects": [{TEXT}, {TEXT}, ', 2, CUT_SHORT),
        (f'[{TEXT}, {{"bbox_2d": [x1, y1, x2, y2], "label": "dog"}}]', 1, UNSOUND_BOX),
        ("{" * 50_000 + '{"a":' * 50_000, 0, CUT_SHORT),
    ],
    ids=range(17),
)
def test_the_sound_objects_of_an_answer(answer, count, fault):
    assert objects_in(answer) == ([CAT] * count, fault)


@pytest.mark.parametrize(
    ("answer", "corners"),
    [
        ("</s><s>a cat<loc_9><loc_19><loc_29><loc_39></s>", [9.5, 19.5, 29.5, 39.5]),
        ("<loc0256><loc0128><loc1024><loc0512> a cat<eos>", [125, 250, 500, 1000]),
        (
            "<|object_ref_start|>a cat<|object_ref_end|><|box_start|>(1,2),(3,4)<|box_end|>",
            [1, 2, 3, 4],
        ),
    ],
    ids=["florence-2", "paligemma", "qwen2"],
)
def test_boxes_as_tokens(answer, corners):
    x1, y1, x2, y2 = corners
    assert objects_in(answer) == ([{"label": "a cat", "box_2d": [y1, x1, y2, x2]}], None)


def untidy_answers(key="bbox_2d"):
    """Give an answer for each image, and the boxes that are sound."""
    own = {image: [box for box in DETECTIONS if box.image == image] for image in IMAGES}
    lists = {
        image: [{key: box.corners, "label": box.name} for box in boxes]
        for image, boxes in own.items()
    }
    first, second, third, fourth, fifth = IMAGES[:5]
    lists[fourth][0][key] = [1, 2, 3]
    del lists[fifth][0]["label"]
    answers = {
        image: f"```json\n{json.dumps(each, indent=1)}\n```" for image, each in lists.items()
    }
    answers[first] = "There are no objects."
    answers[second] = f"I can see {len(own[second])} objects.\n{answers[second]}"
    answers[third] = answers[third][:-25]
    lost = [*own[first], own[third][-1], own[fourth][0], own[fifth][0]]
    return answers, [box._replace(score=1) for box in DETECTIONS if box not in lost]


def as_files(folder, answers, suffix=".txt"):
    return to.write_all(folder / "dt", {image + suffix: text for image, text in answers.items()})


def as_lines(folder, answers):
    prompt = 'Answer as [{"bbox_2d": [10, 20, 30, 40], "label": "cat"}]'
    lines = [
        {"image": f"{i}.jpg", "prompt": prompt, "response": text} for i, text in answers.items()
    ]
    return to.write(folder / "dt.jsonl", "\n".join(map(json.dumps, lines)))


def as_a_dict(folder, answers):
    return to.write(
        folder / "dt.json", json.dumps({f"{i}.jpg": text for i, text in answers.items()})
    )


@pytest.mark.parametrize("key", ["bbox_2d", "box"])
@pytest.mark.parametrize(
    "writer", [as_files, lambda *both: as_files(*both, ".json"), as_lines, as_a_dict]
)
@pytest.mark.heavy
def test_untidy_answers_lose_only_what_is_unsound(writer, key, tmp_path):
    answers, sound = untidy_answers(key)
    result = detmap.evaluate(LABELS, writer(tmp_path, answers))
    assert list(result.stats) == pytest.approx(reference_stats(OBJECTS, sound), rel=0, abs=1e-12)
    said = dict(result.warnings)
    assert [*said] == ["untidy-answers", "no-scores"]
    assert "4 of 12 answers" in said["untidy-answers"]
    assert re.findall(r"'(\d{6})", said["untidy-answers"]) == [IMAGES[at] for at in (0, 2, 3, 4)]


def answer_with(boxes, image, key="bbox_2d"):
    return json.dumps(
        [{key: box.corners, "label": box.name} for box in boxes if box.image == image]
    )


UNSCORED = reference_stats(OBJECTS, [box._replace(score=1) for box in DETECTIONS])[0]


@pytest.mark.parametrize(
    ("truth", "output"), [("ground_truth", "text"), ("label", "predict"), ("answer", "response")]
)
def test_the_labels_in_a_log_are_not_taken_for_the_answers(truth, output):
    log = [
        {"image": each, truth: answer_with(OBJECTS, each), output: answer_with(DETECTIONS, each)}
        for each in IMAGES
    ]
    assert detmap.evaluate(LABELS, log).map == pytest.approx(UNSCORED)


def test_two_texts_that_may_be_the_answer_are_refused():
    log = [
        {"image": each, "a": answer_with(OBJECTS, each), "b": answer_with(DETECTIONS, each)}
        for each in IMAGES
    ]
    with pytest.raises(detmap.InputError, match="One may be the labels"):
        detmap.evaluate(LABELS, log)
    assert detmap.evaluate(LABELS, log, dt_fields="answer=b").map == pytest.approx(UNSCORED)


def test_a_model_may_vary_its_keys_and_wrappers(tmp_path):
    forms = [
        lambda image: answer_with(DETECTIONS, image),
        lambda image: answer_with(DETECTIONS, image).replace(
            '"label"', '"confidence": "high", "label"'
        ),
        lambda image: answer_with(DETECTIONS, image, "bbox").replace('"label"', '"name"'),
        lambda image: f'{{"objects": {answer_with(DETECTIONS, image)}}}',
        lambda image: json.dumps({"raw_response": answer_with(DETECTIONS, image)}),
        lambda image: f'{{"image": "{image}.jpg", "found": {answer_with(DETECTIONS, image)}}}',
    ]
    answers = {image: forms[at % len(forms)](image) for at, image in enumerate(IMAGES)}
    result = detmap.evaluate(LABELS, as_files(tmp_path, answers, ".json"))
    assert (result.map, [*dict(result.warnings)]) == (pytest.approx(UNSCORED), ["no-scores"])


def test_answers_without_boxes_are_not_taken_for_a_partial_run(tmp_path):
    answers = dict.fromkeys(IMAGES, "No objects.") | {
        each: answer_with(DETECTIONS, each) for each in IMAGES[-3:]
    }
    said = dict(detmap.evaluate(LABELS, as_files(tmp_path, answers)).warnings)
    assert "9 of 12 answers" in said["untidy-answers"] and "results-cover-few-images" not in said


def test_answers_under_a_services_own_keys_are_proposed(tmp_path):
    answers, sound = untidy_answers()
    lines = [
        {"custom_id": image, "response": {"body": {"choices": [{"message": {"content": text}}]}}}
        for image, text in answers.items()
    ]
    path = to.write(tmp_path / "batch.jsonl", "\n".join(map(json.dumps, lines)))
    fields = "image=custom_id,answer=response.body.choices.message.content"
    with pytest.raises(detmap.InputError, match=f"fit best with dt_fields='{fields}'"):
        detmap.evaluate(LABELS, path)
    result = detmap.evaluate(LABELS, path, dt_fields=fields)
    assert result.map == pytest.approx(reference_stats(OBJECTS, sound)[0])


def test_a_prompt_per_class_is_gathered_and_a_second_run_refused(tmp_path):
    def line(box):
        answer = json.dumps([{"bbox_2d": box.corners, "label": box.name}])
        return json.dumps({"image": box.image, "response": answer})

    first = OBJECTS[0]
    second = next(box for box in OBJECTS if box.image == first.image and box.label != first.label)
    path = to.write(tmp_path / "dt.jsonl", f"{line(first)}\n{line(second)}")
    assert ", 2 detections" in str(detmap.evaluate(LABELS, path))
    with pytest.raises(detmap.InputError, match="two answers with the same class"):
        detmap.evaluate(LABELS, to.write(path, f"{line(first)}\n{line(first)}"))


@pytest.mark.parametrize("side", ["lines", "labels", "tool"])
def test_a_damaged_file_that_is_no_answer_is_still_refused(side, tmp_path):
    answers, _ = untidy_answers()
    gt, dt = LABELS, as_lines(tmp_path, answers)
    if side == "lines":
        to.write(dt, dt.read_bytes()[:-30])
    elif side == "labels":
        gt = as_files(tmp_path, answers)
    else:
        whole = json.dumps({"labels": [1], "scores": [0.5], "bboxes": [[1, 2, 3, 4]]})
        dt = as_files(tmp_path, {IMAGES[0]: whole, IMAGES[1]: whole[:-5]}, ".json")
    with pytest.raises(detmap.InputError, match="not valid JSON"):
        detmap.evaluate(gt, dt)


# ---- Resized pixels ------------------------------------------------------------------------------


def qwen_scene(rng, most_pixels, noise=0.04):
    """Images of three sizes, with answers in the pixels of Qwen's input, unless that is None."""
    gt, dt = {"images": [], "categories": [{"id": 1, "name": "cat"}], "annotations": []}, {}
    for image in range(30):
        size = np.array([(1920, 1080), (1280, 960), (640, 480)][image % 3])
        gt["images"].append(
            {
                "id": image,
                "file_name": f"{image}.jpg",
                "width": int(size[0]),
                "height": int(size[1]),
            }
        )
        boxes = np.hstack([rng.uniform(0, 0.8, (4, 2)), rng.uniform(0.05, 0.2, (4, 2))]) * [
            *size,
            *size,
        ]
        gt["annotations"] += [
            {"image_id": image, "category_id": 1, "bbox": box} for box in boxes.tolist()
        ]
        corners = np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])
        corners += rng.normal(0, noise, (4, 4)) * np.tile(boxes[:, 2:], 2)
        if most_pixels:
            resized = np.round(size / 28) * 28
            if resized.prod() > most_pixels:
                resized = size * np.sqrt(most_pixels / size.prod()) // 28 * 28
            corners *= np.tile(resized / size, 2)
        dt[f"{image}.jpg"] = [{"bbox_2d": box, "label": "cat"} for box in corners.tolist()]
    return gt, dt


@pytest.mark.parametrize("most_pixels", [12845056, 1003520, 602112, 1000 * 784])
@pytest.mark.heavy
def test_qwens_resizing_is_found_with_the_units_that_undo_it(most_pixels):
    gt, dt = qwen_scene(np.random.default_rng(0), most_pixels)
    meant = detmap.evaluate(*qwen_scene(np.random.default_rng(0), None)).map
    said = dict(detmap.evaluate(gt, dt).warnings)["boxes-look-resized"]
    undone = detmap.evaluate(gt, dt, dt_units=re.search(r"qwen:\d+", said)[0])
    assert (undone.map, [*dict(undone.warnings)]) == (pytest.approx(meant), ["no-scores"])


@pytest.mark.parametrize("noise", [0.01, 0.05, 0.15])
@pytest.mark.heavy
def test_answers_in_the_images_own_pixels_raise_no_alarm(noise):
    for seed in range(8):
        result = detmap.evaluate(*qwen_scene(np.random.default_rng(seed), None, noise))
        assert "boxes-look-resized" not in dict(result.warnings)


# ---- Plurals and synonyms ------------------------------------------------------------------------


@pytest.mark.parametrize("lists_classes", [True, False])
def test_other_names_get_a_class_map_that_restores_the_figure(lists_classes, tmp_path):
    others = {"tree": "Trees", "car": "red car", "town house": "building", "cloud": "a cloud"}
    names = [
        others.get(box.name, box.name) if at % 2 else box.name for at, box in enumerate(DETECTIONS)
    ]
    dt = {f"{image}.jpg": [] for image in IMAGES}
    for box, name in zip(DETECTIONS, names, strict=True):
        dt[f"{box.image}.jpg"].append({"bbox_2d": box.corners, "label": name, "score": box.score})
    dt[f"{IMAGES[0]}.jpg"].append({"bbox_2d": [400, 0, 500, 50], "label": "car park", "score": 0})
    gt = LABELS if lists_classes else to.voc(tmp_path / "gt", OBJECTS)
    said = dict(detmap.evaluate(gt, dt).warnings)["classes-look-like-synonyms"]
    class_map = json.loads(re.search(r"\{.*\}", said)[0])
    assert class_map == {other: name for name, other in others.items()}
    mapped = detmap.evaluate(gt, dt, class_map=class_map)
    assert mapped.map == pytest.approx(reference_stats(OBJECTS, DETECTIONS)[0])


def test_a_class_map_takes_patterns():
    dt = {f"{image}.jpg": [] for image in IMAGES}
    for at, box in enumerate(DETECTIONS):
        name = f"Big {box.name.title()}s" if at % 2 else box.name
        dt[f"{box.image}.jpg"].append({"bbox_2d": box.corners, "label": name, "score": box.score})
    dt[f"{IMAGES[0]}.jpg"] += [
        {"bbox_2d": [0, 0, 9, 9], "label": each, "score": 1} for each in ("sky", "carpet")
    ]
    class_map = {f"*{name}*": name for name in NAMES} | {"*": None, "carpet": None}
    result = detmap.evaluate(LABELS, dt, class_map=class_map)
    assert (result.map, result.warnings) == (
        pytest.approx(reference_stats(OBJECTS, DETECTIONS)[0]),
        [],
    )
