"""From the figures to the frames: events, the worst tracks, crops, the timeline and the costs."""

import csv
import json

import numpy as np
import pytest
from PIL import Image

import detmap
from benchmarks import crowds
from tests.conftest import FIXTURES
from tests.support.tracking import write_videos

TRACKING = FIXTURES / "tracking"
# For each object, the track on it in each frame. A dash is a miss, and a space is no label.
LIVES = {
    1: "777777777777",
    2: "55--55666666",
    3: " 444------- ",
    4: "   -----    ",
    5: "88   89999--",
}


@pytest.fixture
def folders(tmp_path):
    labels, tracks = [], []
    for own, life in LIVES.items():
        for frame, mark in enumerate(life, 1):
            box = [40 * own + frame, 20, 20, 40]
            labels += [[frame, own, *box, 1, 1, 1]] * (mark != " ")
            tracks += [[frame, int(mark), box[0] + 1, *box[1:], 1]] if mark.isdigit() else []
    return write_videos(tmp_path, {"yard": (np.array(labels), np.array(tracks))})


def test_each_event_has_its_frames_ids_and_boxes(folders):
    result = detmap.track(*folders)
    rows = result.events().to_list()
    keys = "event", "object", "frame", "track", "previous_frame", "previous_track", "length"
    assert [tuple(map(row.get, keys)) for row in rows] == [
        ("switch", 2, 7, 6, 6, 5, 6),
        ("switch", 5, 7, 9, 6, 8, 4),
        ("lost", 3, 5, None, 4, 4, 7),
        ("lost", 5, 11, None, 10, 9, 2),
        ("break", 5, 6, 8, 2, 8, 3),
        ("break", 2, 5, 5, 2, 5, 2),
        ("missed", 4, 4, None, None, None, 5),
    ]
    names = "object", "track", "previous_object", "previous_track"
    assert [rows[0][f"{name}_x1"] for name in names] == [87, 88, 86, 87]
    assert [rows[2][f"{name}_x2"] for name in names] == [145, None, 144, 145]
    assert (rows[0]["video"], rows[0]["image"]) == ("yard", "yard/000007")
    assert (result.summary["IDSW"], result.summary["Frag"]) == (2, 2)


def test_the_worst_tracks_are_those_that_cost_idf1_most(folders):
    result = detmap.track(*folders)
    rows = result.worst_tracks().to_list()
    keys = "object", "first_frame", "last_frame", "boxes", "found", "identified", "ids", "switches"
    assert [tuple(map(row.get, keys)) for row in rows] == [
        (3, 2, 11, 10, 3, 3, 1, 0),
        (2, 1, 12, 12, 10, 6, 2, 1),
        (5, 1, 12, 9, 7, 4, 2, 1),
        (4, 4, 8, 5, 0, 0, 0, 0),
        (1, 1, 12, 12, 12, 12, 1, 0),
    ]
    assert sum(row["boxes"] - row["identified"] for row in rows) == result.summary["IDFN"]


def test_the_timeline_draws_each_run(folders):
    axes = detmap.track(*folders).plot().axes[0]
    assert [label.get_text() for label in axes.get_yticklabels()] == ["1", "2", "5", "3", "4"]
    bars = axes.collections[1]
    spans = [
        (path.vertices[:, 0].min() + 0.5, path.vertices[:, 0].max() - 0.5)
        for path in bars.get_paths()
    ]
    assert spans == [(1, 2), (3, 4), (5, 6), (7, 12)]
    first, missed, again, other = map(tuple, bars.get_facecolors())
    assert first == again and len({first, missed, other}) == 3
    assert axes.lines[0].get_xydata().tolist() == [[6.5, 1], [6.5, 2]]
    with pytest.raises(detmap.InputError, match="there is no 'park' among 'yard'"):
        detmap.track(*folders).plot(video="park")


@pytest.mark.parametrize("digits", [6, 8])
def test_crops_show_the_frame_before_beside_the_frame_after(digits, folders, tmp_path, cli):
    gt, tracks = folders
    for video, blue in (("yard", 200), ("other", 0)):
        (gt / video / "img1").mkdir(parents=True)
        for frame in range(1, 13):
            Image.new("RGB", (300, 90), (20 * frame, 0, blue)).save(
                gt / video / f"img1/{frame:0{digits}}.png"
            )
    # The tracks are one pixel ahead, which is just how far the objects move in a frame.
    run = cli("track", gt, tracks, "--crops", tmp_path / "crops", "--allow=frames-look-shifted")
    assert (run.status, run.err) == (0, "")
    paths = sorted((tmp_path / "crops").iterdir())
    assert [path.name.split("-")[1] for path in paths] == [
        *["switch"] * 2,
        *["lost"] * 2,
        *["break"] * 2,
        "missed",
    ]
    for path, frames in ((paths[0], [6, 7]), (paths[4], [2, 6]), (paths[6], [4, 4])):
        pixels = np.array(Image.open(path))[-8, [12, -12]]
        np.testing.assert_allclose(pixels, [[20 * frame, 0, 200] for frame in frames], atol=6)


def test_the_command_writes_every_table(folders, tmp_path, cli):
    outputs = {
        "-o": "events.csv",
        "--worst": "worst.json",
        "--csv": "videos.csv",
        "--plot": "t.svg",
    }
    run = cli(
        "track",
        *folders,
        "--json",
        *(word for flag, name in outputs.items() for word in (flag, tmp_path / name)),
    )
    assert run.json["events"] == {"switch": 2, "lost": 2, "break": 2, "missed": 1}
    assert len((tmp_path / "events.csv").read_text().splitlines()) == 8
    assert json.loads((tmp_path / "worst.json").read_text())["rows"] == run.json["worst_tracks"]
    (row,) = csv.DictReader((tmp_path / "videos.csv").read_text().splitlines())
    assert (row["name"], float(row["HOTA"])) == ("yard", run.json["summary"]["HOTA"])
    assert "yard: 5 objects" in (tmp_path / "t.svg").read_text()


def test_no_output_replaces_an_input(folders, cli):
    path = folders[1] / "yard.txt"
    path = path.rename(path.with_suffix(".csv"))
    before = path.read_bytes()
    assert cli("track", *folders, "-o", path).status == 2
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    ("tracker", "costlier"),
    [
        (crowds.Tracker(loses=0.08, forgets=0, invents=0, jitter=0), "detection"),
        (crowds.Tracker(loses=0, forgets=0, invents=0.5, jitter=0), "detection"),
        (crowds.Tracker(loses=0, forgets=0, invents=0, jitter=0.08), "detection"),
        (crowds.Tracker(loses=0.01, forgets=1, invents=0, jitter=0.01), "association"),
    ],
)
def test_the_costlier_kind_of_error_is_the_one_that_was_made(tracker, costlier, tmp_path):
    """The costs are checked against trackers from which that kind of error is really removed."""

    def score(name, own):
        tracks = crowds.follow(np.random.default_rng(1), people, own)
        return detmap.track(
            *write_videos(tmp_path / name, {"a": (people, tracks)}), protocol="mot17"
        )

    people = crowds.draw_people(np.random.default_rng(0), 400, 12, stay=300)
    result, with_right_ids = score("as it is", tracker), score("ids", tracker._replace(forgets=0))
    assert result.costlier == costlier
    assert result.hota_with_right_ids == pytest.approx(with_right_ids.hota, abs=0.02)
    assert (result.hota_with_right_boxes > 0.98) == (costlier == "detection")
    assert f"{costlier.capitalize()} costs more" in str(result)


@pytest.mark.parametrize("side", [0, 1])
def test_an_empty_side_has_every_output(side, folders, tmp_path, cli):
    (folders[side] / ("yard.txt" if side else "yard/gt/gt.txt")).write_text("")
    run = cli(
        "track",
        *folders,
        "--top",
        3,
        "-o",
        tmp_path / "e.csv",
        "--plot",
        tmp_path / "t.png",
        "--json",
    )
    assert (run.status, run.json["summary"]["HOTA"]) == (0, 0)
    assert run.json["events"]["missed"] == 5 * side
