import numpy as np

import detmap
from detmap.data import Table
from tests.support.oracles import random_coco


def test_positions_survive_filtering_and_sorting():
    table = Table(np.arange(6, dtype=np.int32), np.zeros(6, np.int32), np.zeros((6, 4)), "xyxy")
    taken = table.take(np.array([5, 1, 3, 2])).take(np.array([2, 0]))
    assert taken.positions().tolist() == taken.image.tolist() == [3, 5]
    assert Table.concatenate([taken, table]).positions().tolist() == list(range(8))


def test_a_narrowed_and_merged_dataset_still_points_into_the_input():
    gt, dt = random_coco(3)
    classes = [each["id"] for each in gt["categories"]][1:]
    result = detmap.evaluate(gt, dt, only_classes=classes, class_agnostic=True)
    dataset = result._evaluation.scoring.dataset
    for table, records in ((dataset.objects, gt["annotations"]), (dataset.detections, dt)):
        assert 0 < len(table) < len(records)
        assert [records[at]["bbox"] for at in table.positions()] == table.boxes.tolist()
