import subprocess
import sys
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest

from detmap import InputError
from detmap.display import charts

NAMES = ["$x^2$", r"$\nonsense$", "_private", "<b>&", "bell\a"]


def line_chart(lines):
    return charts.curves(lines, title="Title", x_label="x", y_label="y")


@pytest.mark.parametrize(
    "draw",
    [
        lambda: line_chart([charts.Line([0, 1], [1, 0], name) for name in NAMES]),
        lambda: charts.confusion(np.eye(5, dtype=int), NAMES),
        lambda: charts.bars(NAMES, {"AP": [0.5, np.nan, -0.1, 0, 1]}, title="T", x_label="x"),
    ],
)
@pytest.mark.heavy
def test_names_stay_text_and_settings_stay_unchanged(draw, tmp_path):
    before = dict(matplotlib.rcParams.copy())
    charts.save(draw(), tmp_path / "chart.svg")
    texts = {element.text for element in ElementTree.parse(tmp_path / "chart.svg").iter()}
    assert texts >= set(NAMES[:4])
    assert dict(matplotlib.rcParams.copy()) == before


@pytest.mark.heavy
def test_the_extension_chooses_the_format(tmp_path):
    figure = line_chart([charts.Line([0, 1], [1, 0])])
    for name, magic in {"a.PNG": b"\x89PNG", "a.pdf": b"%PDF"}.items():
        charts.save(figure, tmp_path / name)
        assert (tmp_path / name).read_bytes().startswith(magic)
    assert figure._repr_png_().startswith(b"\x89PNG")
    with pytest.raises(InputError, match=r"\.png, \.svg or \.pdf"):
        charts.save(figure, tmp_path / "a.docx")
    assert not (tmp_path / "a.docx").exists()


def test_a_long_curve_is_thinned_but_keeps_its_cliff():
    x = np.linspace(0, 1, 200_000)
    (line,) = line_chart([charts.Line(x, (x < 0.3) * 1.0)]).axes[0].lines
    assert len(line.get_xdata()) <= charts.MAX_CURVE_POINTS + 2
    np.testing.assert_array_equal(np.interp(x, *line.get_data()), x < 0.3)


@pytest.mark.heavy
def test_drawing_does_not_start_pyplot():
    program = (
        "import sys; from detmap.display import charts;"
        "charts.render(charts.confusion([[1]], ['a']), 'png');"
        "sys.exit('matplotlib.pyplot' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
