"""The kernel that erodes masks by a square, on their runs.

Pixels are numbered down the columns, so moving a mask one column is adding its height to each
bound. Erosion across the columns is then an intersection of the mask with moved copies of itself.
"""

from detmap.geometry.masks.rle import Bounds
from detmap.native import Ints, helper, kernel


@helper
def _erode_columns(runs: Ints, height: int, radius: int, eroded: Ints) -> int:
    """Shorten each run at both ends, cutting it first where it passes into the next column."""
    count = 0
    column_stop = run = 0
    while run < len(runs):
        start, stop = runs[run], runs[run + 1]
        run += 2
        while run < len(runs) and runs[run] == stop:  # a gap of 0 does not part two runs
            stop, run = runs[run + 1], run + 2
        while start < stop:
            if start >= column_stop:
                is_next_column = start < column_stop + height
                column_stop = (
                    column_stop + height if is_next_column else (start // height + 1) * height
                )
            end = min(stop, column_stop)
            if end - start > 2 * radius:
                eroded[count], eroded[count + 1] = start + radius, end - radius
                count += 2
            start = end
    return count


@helper
def _keep_if_also_ahead(runs: Ints, step: int, kept: Ints) -> int:
    """Keep each pixel for which the pixel `step` further on is in the mask too."""
    count = here = ahead = 0
    while here < len(runs) and ahead < len(runs):
        here_stop, ahead_stop = runs[here + 1], runs[ahead + 1] - step
        start, stop = max(runs[here], runs[ahead] - step), min(here_stop, ahead_stop)
        kept[count], kept[count + 1] = start, stop
        count += 2 * (start < stop)
        here += 2 * (here_stop <= ahead_stop)
        ahead += 2 * (ahead_stop <= here_stop)
    return count


@kernel
def erode(
    masks: Bounds, heights: Ints, radii: Ints, scratch: Ints, eroded: Bounds, areas: Ints
) -> None:
    """Erode each mask by a square of side `2 * radius + 1`. Outside the image is background.

    `eroded.pixels` and each half of `scratch` need the room that `boundary` works out.
    """
    half = len(scratch) // 2
    eroded.starts[0] = 0
    for row in range(len(heights)):
        height, radius, source = heights[row], radii[row], 0
        runs = masks.pixels[masks.starts[row] : masks.starts[row + 1]]
        count = _erode_columns(runs, height, radius, scratch)
        columns = 1  # each pixel that is left starts this many in a row
        while count and columns < 2 * radius + 1:
            step, target = min(columns, 2 * radius + 1 - columns), half - source
            count = _keep_if_also_ahead(
                scratch[source : source + count], step * height, scratch[target:]
            )
            columns, source = columns + step, target
        first, area = eroded.starts[row], 0
        for bound in range(count):
            eroded.pixels[first + bound] = scratch[source + bound] + radius * height
            area += scratch[source + bound] if bound & 1 else -scratch[source + bound]
        eroded.starts[row + 1], areas[row] = first + count, area
