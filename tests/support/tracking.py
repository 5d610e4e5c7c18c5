"""Scenes for trackers, and a slow scorer with whole matrices and SciPy, written from the rules."""

from collections import Counter, defaultdict

import numpy as np
from scipy.optimize import linear_sum_assignment

from benchmarks import crowds

EPSILON = 2.0**-52
LEVELS = [0.05 + step * 0.05 for step in range(19)]
DISTRACTORS = {"mot17": (2, 7, 8, 12), "mot20": (2, 6, 7, 8, 12)}


def walking(seed, frames=40, per_frame=12):
    """People and their tracks as MOT's rows, on ground so small that they often cross."""
    rng = np.random.default_rng(seed)
    people = crowds.draw_people(rng, frames, per_frame, stay=40)
    people[:, 2:4] //= 4
    return people, crowds.follow(rng, people, crowds.Tracker(loses=0.05, forgets=0.5))


def on_a_grid(seed, frames=12, most=9, span=4):
    """Boxes on a coarse grid, so that many overlaps are equal, or equal but for rounding."""
    rng = np.random.default_rng(seed)

    def side(more):
        rows = []
        for frame in range(1, frames + 1):
            count = rng.choice([0, 1, most, rng.integers(most)], p=[0.1, 0.1, 0.3, 0.5])
            for own in rng.permutation(most + 2)[:count]:
                box = [*rng.integers(0, span, 2), *rng.integers(2, 5, 2)]
                rows.append([frame, own, *np.round(np.multiply(box, unit), 1), *more()])
        return np.array(rows, float).reshape(-1, 6 + len(more()))

    unit = rng.choice([10, 0.3])
    labels = side(lambda: [rng.random() < 0.9, rng.choice([1] * 10 + [2, 3, 6, 7]), 1])
    return labels, side(lambda: [1])


def write_videos(folder, videos, frames=None):
    """Write pairs of labels and tracks, by name, in MOTChallenge's layout. Gives both folders."""
    for name, (labels, tracks) in videos.items():
        crowds.write_truth(folder / "gt", name, labels, frames or int(labels[:, 0].max()))
        crowds.write_tracks(folder / "tracks", name, tracks)
    return folder / "gt", folder / "tracks"


def box_overlaps(first, second):
    a, b = (np.hstack([rows[:, 2:4], rows[:, 2:4] + rows[:, 4:6]]) for rows in (first, second))
    sides = np.minimum(a[:, None, 2:], b[:, 2:]) - np.maximum(a[:, None, :2], b[:, :2])
    shared = sides.clip(0).prod(axis=2)
    areas = [(each[:, 2:] - each[:, :2]).prod(axis=1) for each in (a, b)]
    return shared / (areas[0][:, None] + areas[1] - shared)


def _pairs(weights):
    return [
        pair for pair in zip(*linear_sum_assignment(-weights), strict=True) if weights[pair] > 0
    ]


def _frames(labels, tracks, protocol, overlaps):
    """Give the ids and the overlaps of the boxes that count in each frame."""
    for frame in np.union1d(labels[:, 0], tracks[:, 0]):
        own, found = labels[labels[:, 0] == frame], tracks[tracks[:, 0] == frame]
        matrix, counts, stays = overlaps(own, found), own[:, 6] != 0, np.ones(len(found), bool)
        pardons = ~counts & (protocol == "plain")
        if protocol in DISTRACTORS:
            counts, pardons = counts & (own[:, 7] == 1), np.isin(own[:, 7], DISTRACTORS[protocol])
        for row, column in _pairs(np.where(matrix < 0.5 - EPSILON, 0, matrix)):
            stays[column] = not pardons[row]
        kept = np.ascontiguousarray(matrix[counts][:, stays])
        yield frame, own[counts, 1].tolist(), found[stays, 1].tolist(), kept


def _hota(frames, of_objects, of_tracks):
    potential = defaultdict(float)
    for _, objects, tracks, matrix in frames:
        unions = matrix.sum(axis=0) + matrix.sum(axis=1)[:, None] - matrix
        for row, column in np.argwhere(matrix):
            potential[objects[row], tracks[column]] += matrix[row, column] / unions[row, column]
    matches = []
    for _, objects, tracks, matrix in frames:
        weights = np.zeros_like(matrix)
        for row, column in np.argwhere(matrix):
            own, track = objects[row], tracks[column]
            shared = potential[own, track]
            alignment = shared / (of_objects[own] + of_tracks[track] - shared)
            weights[row, column] = alignment * matrix[row, column]
        matches += [((objects[r], tracks[c]), matrix[r, c]) for r, c in _pairs(weights)]
    levels = []
    for level in LEVELS:
        passed = [match for match in matches if match[1] >= level - EPSILON]
        tp, together = len(passed), Counter(ids for ids, _ in passed).items()
        det = tp / max(of_objects.total() + of_tracks.total() - tp, 1)
        ass = sum(m * m / (of_objects[g] + of_tracks[t] - m) for (g, t), m in together) / max(tp, 1)
        recall = sum(m * m / of_objects[g] for (g, _), m in together) / max(tp, 1)
        precision = sum(m * m / of_tracks[t] for (_, t), m in together) / max(tp, 1)
        located = np.mean([overlap for _, overlap in passed] or [1])
        levels.append([np.sqrt(det * ass), det, ass, recall, precision, located])
    names = "HOTA", "DetA", "AssA", "AssRe", "AssPr", "LocA"
    return dict(zip(names, np.mean(levels, axis=0), strict=True))


def _clear(frames, of_objects, threshold):
    previous, last, found, overlap, events = {}, {}, Counter(), 0, []
    for frame, objects, tracks, matrix in frames:
        if not matrix.size:
            continue
        bonus = 1000 * np.array(
            [[previous.get(own) == track for track in tracks] for own in objects]
        )
        now = {}
        for row, column in _pairs(np.where(matrix < threshold - EPSILON, 0, bonus + matrix)):
            own, track = objects[row], tracks[column]
            if own in last:
                kinds = ["switch"] * (last[own][1] != track) + ["break"] * (own not in previous)
                events += [(kind, own, frame, track, *last[own]) for kind in kinds]
            now[own], last[own], overlap = track, (frame, track), overlap + matrix[row, column]
        found.update(now.keys())
        previous = now
    shares, kinds = (
        [found[own] / count for own, count in of_objects.items()],
        Counter(e[0] for e in events),
    )
    return events, {
        "CLR_TP": found.total(),
        "MOTP": overlap / max(found.total(), 1),
        "IDSW": kinds["switch"],
        "Frag": kinds["break"],
        "MT": sum(share > 0.8 for share in shares),
        "ML": sum(share < 0.2 for share in shares),
    }


def slow_score(labels, tracks, protocol="mot17", threshold=0.5, overlaps=box_overlaps):
    """Give one video's figures, and each switch and break with its frames and ids."""
    frames = [*_frames(labels, tracks, protocol, overlaps)]
    of_objects, of_tracks = (Counter(i for each in frames for i in each[side]) for side in (1, 2))
    together = np.zeros((int(max(of_objects, default=0)) + 1, int(max(of_tracks, default=0)) + 1))
    for _, objects, own_tracks, matrix in frames:
        together[np.ix_(*(np.array(ids, int) for ids in (objects, own_tracks)))] += (
            matrix >= threshold
        )
    events, clear = _clear(frames, of_objects, threshold)
    counts = {"GT_Dets": of_objects.total(), "Dets": of_tracks.total(), "IDs": len(of_tracks)}
    counts["IDTP"] = sum(together[pair] for pair in _pairs(together))
    return _hota(frames, of_objects, of_tracks) | clear | counts, events
