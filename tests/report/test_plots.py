from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

import detmap
from tests.support.report_data import crowded, with_hostile_names

pytest.importorskip("matplotlib")

KINDS = ("precision-recall", "f1", "froc", "confusion", "errors", "calibration")


@pytest.fixture
def result(sample):
    return detmap.evaluate(sample / "gt.json", sample / "dt.json")


def legend(figure):
    return [text.get_text() for text in figure.axes[0].get_legend().get_texts()]


def test_precision_recall_draws_the_curves_of_the_library(result):
    figure = result.plot(iou=0.75)
    for line, name in zip(figure.axes[0].lines, [*result.per_class, None], strict=True):
        precision, recall, _ = result.curve(name, iou=0.75)
        assert np.array_equal(line.get_data(), (recall, precision))
    assert legend(figure)[-1] == f"mean, AP {result.summary['AP75']:.3f}"
    assert legend(result.plot(classes="car")) == [f"car, AP {result.per_class['car']['AP50']:.3f}"]


def test_many_classes_are_drawn_faintly_behind_their_mean():
    images = [{"boxes": [[0, 0, 9, 9]], "labels": [label], "scores": [0.5]} for label in range(120)]
    figure = detmap.evaluate(images, images).plot()
    assert legend(figure) == ["the 100 commonest classes", "mean, AP 1.000"]
    assert len(figure.axes[0].lines) == 101


def test_f1_marks_the_best_threshold(result):
    chosen = result.thresholds()
    for classes, best in ((None, chosen.overall), (["kite"], chosen.per_class["kite"])):
        curve, mark, *_ = result.plot("f1", classes=classes).axes[0].lines
        assert mark.get_xydata().tolist() == [[best.threshold, best.f]]
        # With rising x, this style holds each value back to the score before it.
        assert curve.get_drawstyle() == "steps-pre"
        assert (np.diff(curve.get_xdata()) > 0).all()


def test_confusion_errors_and_calibration_hold_the_figures_of_the_library(result):
    matrix = result.confusion(confidence=0.3).matrix
    drawn = np.zeros_like(matrix)
    for text in result.plot("confusion", confidence=0.3).axes[0].texts:
        drawn[text.get_position()[::-1]] = int(text.get_text())
    assert np.array_equal(drawn, matrix)
    chosen = result.plot("confusion", classes=["car", "tree"]).axes[0].get_yticklabels()
    assert [each.get_text() for each in chosen] == [
        "car",
        "tree",
        "(other classes)",
        "(background)",
    ]

    errors = result.errors()
    for classes, losses in ((None, errors.errors), ("car", errors.per_class["car"])):
        bars = result.plot("errors", classes=classes).axes[0].patches
        assert [bar.get_width() for bar in bars] == [loss.cost for loss in losses.values()]

    line = result.plot("calibration").axes[0].lines[-1]
    bins = result.calibration().bins
    assert line.get_xydata().tolist() == [[each.confidence, each.precision] for each in bins]


@pytest.mark.parametrize("classes", [None, ["3", "1"]])
def test_the_diagonal_of_a_pooled_matrix_holds_only_true_positives(classes):
    result = detmap.evaluate(*crowded(3, images=150, classes=28))
    axes = result.plot("confusion", confidence=0.3, classes=classes).axes[0]
    rows, columns = (
        [each.get_text() for each in labels]
        for labels in (axes.get_yticklabels(), axes.get_xticklabels())
    )
    drawn = np.zeros((len(rows), len(columns)), int)
    for text in axes.texts:
        drawn[text.get_position()[::-1]] = int(text.get_text())
    confusion = result.confusion(confidence=0.3)
    within = [each.count for each in confusion.pairs if not set(each[:2]) & set(rows)]
    assert columns == [*rows[:-1], "(each other)", "(background)"]
    assert drawn.trace() == confusion.matrix.trace()
    assert drawn[-2, -2] == drawn[:, -2].sum() == sum(within) > 0
    assert drawn.sum() == confusion.matrix.sum()


@pytest.mark.filterwarnings("ignore:Glyph")  # where no font has Chinese
def test_names_stay_text(sample, tmp_path):
    result = detmap.evaluate(with_hostile_names(sample), sample / "dt.json")
    result.plot("confusion", tmp_path / "plot.svg")
    texts = set(ElementTree.parse(tmp_path / "plot.svg").getroot().itertext())
    assert {name for name in result.per_class if len(name) <= 40} <= texts


@pytest.mark.parametrize("kind", KINDS)
def test_no_detections_and_no_objects_still_draw(kind):
    one = [{"boxes": [[0, 0, 9, 9]], "labels": [1], "scores": [7.0]}]
    none = [{"boxes": np.empty((0, 4)), "labels": [], "scores": []}]
    for gt, dt in ((one, none), (none, one), (none, none)):
        assert "IoU 0.5" in detmap.evaluate(gt, dt).plot(kind).axes[0].get_title("left")


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("roc", {}, "choose from precision-recall"),
        ("f1", {"classes": ["car", "bus"]}, "no class 'bus'"),
        ("f1", {"classes": []}, "classes is empty"),
        ("f1", {"confidence": 0.5}, "takes no confidence"),
        ("f1", {"iou": 0.33}, "one of the thresholds"),
        ("f1", {"path": "plot.gif"}, "must end in"),
    ],
)
def test_bad_requests_are_named(result, kind, options, message):
    with pytest.raises(detmap.InputError, match=message):
        result.plot(kind, **options)


@pytest.mark.heavy
def test_eval_writes_every_plot(cli, sample, result, tmp_path):
    folder = tmp_path / "new" / "plots"
    run = cli(
        "eval", sample / "gt.json", sample / "dt.json", "--plots", folder, "--plot-format=pdf"
    )
    assert run.status == 0
    written = {path.name: path.read_bytes()[:4] for path in folder.iterdir()}
    assert written == {f"{kind}.pdf": b"%PDF" for kind in KINDS}
    result.plot("errors", folder / "errors.png")
    with Image.open(folder / "errors.png") as picture:
        assert picture.format == "PNG"
