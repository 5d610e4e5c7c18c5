"""MOTChallenge's folders, seqmaps and rules, as people have them."""

import gzip
import shutil

import numpy as np
import pytest

import detmap
from benchmarks.crowds import write_tracks
from tests.support.format_writers import write
from tests.support.tracking import slow_score, walking, write_videos

VIDEOS = {"MOT17-02-SDP": walking(0), "MOT17-04-SDP": walking(1), "MOT17-05-SDP": walking(2)}
FIRST = next(iter(VIDEOS))
IDTP = {name: slow_score(*video)[0]["IDTP"] for name, video in VIDEOS.items()}


def identified(*sources, **options):
    return {name: row["IDTP"] for name, row in detmap.track(*sources, **options).per_video.items()}


@pytest.fixture
def folders(tmp_path):
    return write_videos(tmp_path, VIDEOS, 40)


@pytest.fixture
def trackeval(folders, tmp_path):
    """The folders of TrackEval's data, with a second set and a seqmap of two videos."""
    gt, trackers = tmp_path / "data/gt/mot_challenge", tmp_path / "data/trackers/mot_challenge"
    shutil.copytree(folders[0], gt / "MOT17-train")
    shutil.copytree(folders[0] / FIRST, gt / "MOT20-train/MOT20-01")
    shutil.copytree(folders[1], trackers / "MOT17-train/mine/data")
    write(trackers / "MOT17-train/mine/pedestrian_summary.txt", "HOTA DetA\n50.1 60.2\n")
    write(gt / "seqmaps/MOT17-train.txt", "name\r\nMOT17-05-SDP\r\nMOT17-02-SDP\r\n")
    return gt, trackers


def test_one_video_is_named_by_its_folder_or_its_file(folders, tmp_path):
    gt, tracks = folders
    other_name = shutil.copy(tracks / f"{FIRST}.txt", tmp_path / "results.txt")
    for labels in (gt / FIRST, gt / FIRST / "gt", gt / FIRST / "gt/gt.txt"):
        for found in (tracks / f"{FIRST}.txt", other_name):
            assert identified(labels, found) == {FIRST: IDTP[FIRST]}
    with pytest.warns(detmap.DetmapWarning, match="2 files of videos without labels"):
        assert identified(gt / FIRST, tracks) == {FIRST: IDTP[FIRST]}
    with pytest.raises(detmap.InputError, match=f"no tracks for 1 of 1 video: '{FIRST}'"):
        detmap.track(gt / FIRST, tracks / "MOT17-04-SDP.txt")


def test_a_flat_folder_a_zip_and_gzip(folders, tmp_path):
    gt, tracks = folders
    for name in VIDEOS:
        write(tmp_path / "flat" / f"{name}.txt", (gt / name / "gt/gt.txt").read_text())
        write(gt / name / "det/det.txt", "1,-1,5,5,20,40,0.9\n")
    assert identified(tmp_path / "flat", tracks) == IDTP
    assert identified(*(shutil.make_archive(each, "zip", each) for each in folders)) == IDTP
    for path in [*tracks.iterdir()]:
        path.with_suffix(".txt.gz").write_bytes(gzip.compress(path.read_bytes()))
        path.unlink()
    assert identified(gt, tracks) == IDTP


def test_trackevals_folders_with_their_seqmap(trackeval):
    gt, trackers = trackeval
    listed = {name: IDTP[name] for name in ("MOT17-02-SDP", "MOT17-05-SDP")}
    for labels in (gt, gt / "MOT17-train"):
        for tracks in (trackers, trackers / "MOT17-train/mine", trackers / "MOT17-train/mine/data"):
            assert identified(labels, tracks, strict=True) == listed
    assert "MOT17-train.txt" in str(detmap.track(gt, trackers))
    assert identified(gt, trackers, split="MOT17-train") == listed
    assert [*identified(gt / "MOT17-train/MOT17-04-SDP", trackers, allow="skipped-files")] == [
        "MOT17-04-SDP"
    ]
    with pytest.raises(detmap.InputError, match=r"has videos in .*MOT17-train, .*MOT20-train"):
        detmap.track(gt, trackers, split="val")
    shutil.copytree(trackers / "MOT17-train/mine", trackers / "MOT17-train/theirs")
    with pytest.raises(detmap.InputError, match="Name one tracker's folder"):
        detmap.track(gt, trackers)


@pytest.mark.parametrize(
    "text", ["name\nMOT17-04-SDP\n", "MOT17-04-SDP", "\ufeffname,n\n\nMOT17-04-SDP,3\n"]
)
def test_a_stated_seqmap_wins(text, trackeval, tmp_path):
    seqmap = write(tmp_path / "mine.txt", text)
    assert identified(*trackeval, seqmap=seqmap, strict=True) == {
        "MOT17-04-SDP": IDTP["MOT17-04-SDP"]
    }


def test_a_seqmap_with_an_unknown_video_is_refused(folders, tmp_path):
    with pytest.raises(detmap.InputError, match=r"lists 'MOT17-99', which .* lacks"):
        detmap.track(*folders, seqmap=write(tmp_path / "map.txt", f"name\n{FIRST}\nMOT17-99\n"))


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace(",", " "),
        lambda text: text.replace(",", "\t"),
        lambda text: text.replace(",", ", ").replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace("\n", ",\n\n"),
        lambda text: "\ufeff" + text.replace(",-1,-1,-1", "").strip(),
        lambda text: text.replace(",-1,-1,-1", ",0,-1,-1,7,8"),
        lambda text: text.replace(",", ";").replace(".", ","),
        lambda text: "\n".join(
            ",".join(f"{float(n):e}" for n in line.split(",")) for line in text.split()
        ),
    ],
)
@pytest.mark.heavy
def test_tracks_as_they_are_saved(change, folders, tiny_tasks):
    for path in folders[1].iterdir():
        path.write_bytes(change(path.read_text()).encode())
    assert identified(*folders) == IDTP


@pytest.mark.parametrize("name", ["tracks.csv", f"{FIRST}.txt"])
def test_the_same_numbers_under_a_header_are_a_table(name, folders, tmp_path):
    path = tmp_path / name
    np.savetxt(path, VIDEOS[FIRST][1], "%g", ",", header="frame,id,x,y,w,h,score", comments="")
    assert identified(folders[0] / FIRST, path) == {FIRST: IDTP[FIRST]}
    header = "frame,id,bb_left,bb_top,bb_width,bb_height,conf,x,y,z\n"
    write(path, header + (folders[1] / f"{FIRST}.txt").read_text())
    assert identified(folders[0] / FIRST, path) == {FIRST: IDTP[FIRST]}


def labelled(label, flag=0):
    """A person, and beside them something of another class. The tracker follows both."""
    labels = np.array([[1, 1, 10, 10, 20, 40, 1, 1, 1], [1, 2, 90, 10, 20, 40, flag, label, 1]])
    return labels, labels[:, :7]


@pytest.mark.parametrize(
    ("folder", "name", "video", "protocol", "false"),
    [
        ("data", "MOT20-01", labelled(6), "mot20", 0),
        ("MOT20", "MOT17-02", labelled(6), "mot17", 1),
        ("data", "MOT16-02", labelled(7, flag=1), "mot17", 0),
        ("MOT20", "square", labelled(6), "mot20", 0),
        ("data", "dancetrack0004", labelled(1, flag=1), "mot17", 0),
        ("data", "square", labelled(8), "mot17", 0),
        ("MOT17", "road", labelled(3, flag=1), "plain", 0),
        (
            "data",
            "TUD-Campus",
            (labelled(-1)[0] * [*[1] * 7, 0, 0] - [*[0] * 7, 1, 1], labelled(1)[1]),
            "mot15",
            1,
        ),
    ],
)
def test_the_rules_are_those_that_the_labels_show(folder, name, video, protocol, false, tmp_path):
    result = detmap.track(
        *write_videos(tmp_path / folder, {name: video}),
        class_agnostic=protocol == "plain",
        strict=True,
    )
    assert (result.protocol.name, result.summary["CLR_FP"]) == (protocol, false)


def test_class_6_under_no_releases_name_gets_a_warning(tmp_path):
    folders = write_videos(tmp_path, {"square": labelled(6)})
    with pytest.warns(detmap.DetmapWarning, match="assumed-mot17.*protocol='mot20'"):
        assert detmap.track(*folders).summary["CLR_FP"] == 1
    assert detmap.track(*folders, protocol="MOT20", strict=True).summary["CLR_FP"] == 0


def test_cvats_class_list_names_the_classes(tmp_path):
    gt, tracks = write_videos(tmp_path, {"road": labelled(2, flag=1)})
    write(gt / "road/gt/labels.txt", "bus\nvan\n")
    write(tracks / "road.txt", "1,5,90,10,20,40,1,2,-1,-1\n")
    rows = detmap.track(gt, tracks).per_class
    assert {name: row["CLR_TP"] for name, row in rows.items()} == {"bus": 0, "van": 1}


def test_an_ignore_rule_pardons_people_and_not_cars(tmp_path):
    labels, tracks = labelled(3)
    labels[:, 8] = 0
    folders = write_videos(tmp_path, {"MOT17-02": (labels, tracks)})
    summary = detmap.track(*folders, ignore="visibility<0.25").summary
    assert (summary["GT_Dets"], summary["CLR_FP"]) == (0, 1)


def test_tracks_of_other_classes_are_refused_with_remedies_that_work(tmp_path):
    gt, tracks = write_videos(tmp_path, {"MOT17-02": labelled(3)})
    write(tracks / "MOT17-02.txt", "1,1,10,10,20,40,1,0,-1,-1\n1,2,90,10,20,40,1,2,-1,-1\n")
    with pytest.raises(detmap.InputError, match="line 2: the class is 2, and mot17 scores pedestr"):
        detmap.track(gt, tracks)
    for options, false in (({"only_classes": "pedestrian"}, 0), ({"class_agnostic": True}, 1)):
        summary = detmap.track(gt, tracks, **options, strict=True).summary
        assert (summary["CLR_TP"], summary["CLR_FP"]) == (1, false)


@pytest.mark.parametrize("options", [{"names": "coco80"}, {"dt_names": "coco80"}])
def test_a_models_person_is_the_benchmarks_pedestrian(options, tmp_path):
    gt, _ = write_videos(tmp_path, {"square": labelled(3)})
    frames = [
        {"boxes": [[10, 10, 30, 50], [90, 10, 110, 50]], "labels": [0, 2], "track_id": [1, 2]}
    ]
    result = detmap.track(gt, frames, only_classes="person", **options, strict=True)
    assert (result.protocol.name, result.hota) == ("mot17", 1)


def test_tracks_from_frame_0_take_an_offset(folders, cli):
    for name, (_, rows) in VIDEOS.items():
        write_tracks(folders[1], name, rows - np.eye(1, 7))
    assert "--frame-offset 1" in cli("track", *folders).err
    run = cli("track", *folders, "--frame-offset", "1", "--strict", "--json")
    assert run.json["summary"]["IDTP"] == sum(IDTP.values())


def test_frames_in_memory_get_the_benchmarks_rules(folders):
    def frames(rows):
        rows = np.column_stack([rows[:, :4], rows[:, 2:4] + rows[:, 4:6]])
        own = (rows[rows[:, 0] == frame] for frame in range(1, 41))
        return [{"boxes": each[:, 2:], "track_id": each[:, 1]} for each in own]

    assert (
        identified(folders[0], {name: frames(video[1]) for name, video in VIDEOS.items()}) == IDTP
    )
    assert identified(folders[0] / FIRST, frames(VIDEOS[FIRST][1])) == {FIRST: IDTP[FIRST]}


@pytest.mark.parametrize(
    ("side", "line", "message"),
    [
        (1, "41,1,5,5,9,9,1,-1,-1,-1", "frame 41 is past the end of MOT17-02-SDP.* 40"),
        (0, "41,1,5,5,9,9,1,1,1", "frame 41 is past the end"),
        (1, "0,1,5,5,9,9,1,-1,-1,-1", "frame 0 is before the start"),
        (1, "3,1,5,5,9,9", "A MOT line is"),
        (1, "3,1,5,nan,9,9,1,-1,-1,-1", "A MOT line is"),
        (1, "3,1,5,5,9,9,1,-1", "differ in their number of fields"),
        (1, "3,999,5,1e999,9,9,1,-1,-1,-1", "not finite"),
        (0, "3,999,5,5,9,9,1,14,1", "the class is 14"),
    ],
)
@pytest.mark.heavy
def test_a_bad_line_is_named(side, line, message, folders, cli, tiny_tasks):
    path = folders[side] / (f"{FIRST}.txt" if side else f"{FIRST}/gt/gt.txt")
    text = path.read_text()
    write(path, f"{text}{line}\n")
    with pytest.raises(detmap.InputError, match=f"line {len(text.splitlines()) + 1}.*{message}"):
        detmap.track(*folders)
    run = cli("track", *folders)
    assert (run.status, run.out, str(path) in run.err) == (2, "", True)


def test_swapped_arguments_are_named(folders):
    with pytest.raises(detmap.InputError, match="swapped"):
        detmap.track(*folders[::-1])


def test_tracks_of_half_of_each_video_get_a_warning(tmp_path):
    halves = {
        name: (labels, tracks[tracks[:, 0] > 22]) for name, (labels, tracks) in VIDEOS.items()
    }
    with pytest.warns(detmap.DetmapWarning, match="frame 1 to 40, and the tracks from 23 to 40"):
        detmap.track(*write_videos(tmp_path, halves, 40))


def test_the_benchmarks_rules_need_its_labels(sample):
    with pytest.raises(detmap.InputError, match="takes its classes and flags from MOTChallenge"):
        detmap.track(sample / "gt.json", sample / "dt.json", protocol="mot17")
    with pytest.raises(detmap.InputError, match="unknown protocol 'coco' for tracks"):
        detmap.track(sample / "gt.json", sample / "dt.json", protocol="coco")
