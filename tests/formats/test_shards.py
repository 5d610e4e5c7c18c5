import pyarrow.parquet
import pytest

import detmap
from tests.support.oracles import random_coco
from tests.support.sharding import assert_same_figures, write_shards


def write_parquet(path, **columns):
    path.parent.mkdir(exist_ok=True)
    pyarrow.parquet.write_table(pyarrow.table(columns), path)


@pytest.mark.parametrize("suffix", [".jsonl", ".parquet"])
@pytest.mark.parametrize("protocol", ["coco", "voc12"])
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.heavy
def test_shards_give_the_figures_of_one_file(tmp_path, suffix, protocol, seed):
    gt, dt = random_coco(seed)
    folder = write_shards(tmp_path / "dt", dt, 5, suffix)
    (folder / "_SUCCESS").touch()
    found, expected = (detmap.evaluate(gt, each, protocol=protocol) for each in (folder, dt))
    assert_same_figures(found, expected)


@pytest.mark.parametrize("suffix", [".jsonl", ".parquet"])
def test_shards_may_be_empty(tmp_path, suffix):
    gt, dt = random_coco(0)
    folder = write_shards(tmp_path / "dt", dt[:2], 4, suffix)
    assert_same_figures(detmap.evaluate(gt, folder), detmap.evaluate(gt, dt[:2]))
    for path in sorted(folder.iterdir())[:2]:
        path.unlink()
    assert "no-detections" in dict(detmap.evaluate(gt, folder).warnings)


def test_json_lines_named_json_need_the_format(tmp_path):
    gt, dt = random_coco(0)
    folder = write_shards(tmp_path / "dt", dt, suffix=".json")
    assert_same_figures(detmap.evaluate(gt, folder, dt_format="shards"), detmap.evaluate(gt, dt))


def test_an_error_names_the_shard_and_its_record(tmp_path):
    gt, dt = random_coco(0)
    dt = [*dt[:1] * 7, dt[0] | {"image_id": 5000}]
    with pytest.raises(detmap.InputError, match=r"part-003\.jsonl, record 2: image '5000'"):
        detmap.evaluate(gt, write_shards(tmp_path / "dt", dt))


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ({"filename": ["a.jpg"], "x": [1], "y": [1], "w": [5], "h": [5]}, "in one layout"),
        ({"filename": ["b.jpg"], "x1": [1], "y1": [1], "x2": [5], "y2": [5]}, "must mean the same"),
    ],
)
def test_shards_that_disagree_are_refused(tmp_path, second, message):
    common = {"image_id": [1], "label": [1], "score": [0.5]}
    first = {"filename": ["a.jpg"], "x1": [1], "y1": [1], "x2": [5], "y2": [5]}
    write_parquet(tmp_path / "dt" / "0.parquet", **common, **first)
    write_parquet(tmp_path / "dt" / "1.parquet", **common, **second)
    with pytest.raises(detmap.InputError, match=rf"1\.parquet.*{message}"):
        detmap.evaluate(random_coco(0)[0], tmp_path / "dt")
