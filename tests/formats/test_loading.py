"""Two JSON files are read at once, with the outcome of reading them in turn."""

import pytest

import detmap


@pytest.mark.parametrize("threads", [1, 4])
def test_of_two_damaged_files_the_ground_truth_is_reported(tmp_path, threads):
    (tmp_path / "gt.json").write_text('{"annotations": [' + '{"id": 1},' * 200_000)
    (tmp_path / "dt.json").write_text('[{"image_id": }]')
    with pytest.raises(detmap.InputError, match=r"gt\.json.*truncated"):
        detmap.evaluate(tmp_path / "gt.json", tmp_path / "dt.json", threads=threads)
