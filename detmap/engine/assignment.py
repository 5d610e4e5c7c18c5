"""The one-to-one assignment of the greatest total weight, with ties broken as SciPy breaks them.

TrackEval hands SciPy a frame's whole matrix, and of equal optima takes whichever that finds. Most
entries are zero and most optima are unique, so `assign` tries three ways, from cheap to dear:

1. An entry that outweighs the best other in its row and the best other in its column together is
   in every optimum. That settles nearly all of a frame.
2. What remains is solved along its entries alone, and then again with the chosen ones made
   slightly lighter. If the answer stays, it is the only optimum.
3. Otherwise there is a tie, and the whole matrix is solved in SciPy's order of steps, zeros
   included. Even then it is never built: one row at a time is spread out.
"""

from typing import NamedTuple

import numpy as np

from detmap.native import Flags, Floats, Indices, helper, kernel, rare_helper

NONE = -1
# Totals this close, as a share of the greatest weight, count as tied. Rounding stays far below it.
TIE_MARGIN = 1e-10
LEAST_PROGRESS = 8  # step 1 is repeated while it settles one in so many of the open entries


class SparseMatrix(NamedTuple):
    """The entries of a matrix, in any order. Any other, and any of weight 0, is no pair."""

    row: Indices
    column: Indices
    weight: Floats


class AssignmentRoom(NamedTuple):
    """Scratch for `assign`."""

    open_entries: Indices
    # These three number the rows and then the columns together.
    best: Floats
    second: Floats  # the next greatest weight
    is_taken: Flags
    first_entry: Indices  # of each row. With `next_entry`, it lists the row's entries.
    next_entry: Indices
    costs: Floats  # of one row, spread over the columns
    row_potential: Floats
    column_potential: Floats
    distance: Floats  # of each column, from the row that is being added
    reached_from: Indices  # the row before each column on its shortest path
    columns: Indices  # a list of those in the search
    column_of: Indices
    row_of: Indices


def assignment_room(rows: int, columns: int, entries: int) -> AssignmentRoom:
    """Make scratch for matrices with up to so many rows, columns and entries."""
    side = max(rows, columns)  # since a matrix may be transposed
    return AssignmentRoom(
        open_entries=np.empty(entries, np.int32),
        best=np.empty(rows + columns),
        second=np.empty(rows + columns),
        is_taken=np.empty(rows + columns, bool),
        first_entry=np.empty(side, np.int32),
        next_entry=np.empty(entries, np.int32),
        costs=np.empty(side),
        row_potential=np.empty(side),
        column_potential=np.empty(side),
        distance=np.empty(side),
        reached_from=np.empty(side, np.int32),
        columns=np.empty(side, np.int32),
        column_of=np.empty(side, np.int32),
        row_of=np.empty(side, np.int32),
    )


def best_assignment(matrix: SparseMatrix, rows: int, columns: int, as_scipy: bool) -> Flags:
    """Flag the entries of the best assignment. Without `as_scipy`, any of equal ones will do."""
    chosen = np.empty(len(matrix.weight), bool)
    room = assignment_room(rows, columns, len(chosen))
    _assign_once(matrix, rows, columns, as_scipy, room, chosen)
    return chosen


@kernel
def _assign_once(
    matrix: SparseMatrix,
    rows: int,
    columns: int,
    as_scipy: bool,
    room: AssignmentRoom,
    chosen: Flags,
) -> None:
    assign(matrix, rows, columns, as_scipy, room, chosen)


@helper
def entries_between(matrix: SparseMatrix, first: int, stop: int) -> SparseMatrix:
    return SparseMatrix(
        matrix.row[first:stop], matrix.column[first:stop], matrix.weight[first:stop]
    )


@helper
def assign(
    matrix: SparseMatrix,
    rows: int,
    columns: int,
    as_scipy: bool,
    room: AssignmentRoom,
    chosen: Flags,
) -> None:
    """Set `chosen` for each entry, as `best_assignment` does."""
    count, heaviest = 0, 0.0
    for entry in range(len(matrix.weight)):
        chosen[entry], room.open_entries[count] = False, entry
        count += matrix.weight[entry] > 0
        heaviest = max(heaviest, matrix.weight[entry])
    margin = TIE_MARGIN * heaviest if as_scipy else 0.0
    room.is_taken[: rows + columns] = False
    while count:
        before, count = count, _take_dominant(matrix, rows, margin, count, room, chosen)
        if (before - count) * LEAST_PROGRESS < before:
            break
    if count and not _solve_rest(matrix, margin, count, room, chosen):
        _solve_whole(matrix, rows, columns, room, chosen)


# ---- Step 1: entries that outweigh their rivals --------------------------------------------------


@helper
def _take_dominant(
    matrix: SparseMatrix, rows: int, margin: float, count: int, room: AssignmentRoom, chosen: Flags
) -> int:
    """Choose the dominant ones of the `count` open entries, and give how many stay open."""
    entries, best, second, is_taken = room.open_entries, room.best, room.second, room.is_taken
    for at in range(count):
        row, column = matrix.row[entries[at]], rows + matrix.column[entries[at]]
        best[row] = second[row] = best[column] = second[column] = 0.0
    for at in range(count):
        row, column = matrix.row[entries[at]], rows + matrix.column[entries[at]]
        weight = matrix.weight[entries[at]]
        second[row], best[row] = max(second[row], min(best[row], weight)), max(best[row], weight)
        second[column] = max(second[column], min(best[column], weight))
        best[column] = max(best[column], weight)
    for at in range(count):
        row, column = matrix.row[entries[at]], rows + matrix.column[entries[at]]
        weight = matrix.weight[entries[at]]
        is_dominant = (weight >= second[row] + second[column] + margin) & (
            (weight == best[row]) & (weight == best[column])
        )
        is_chosen = is_dominant & (not is_taken[row]) & (not is_taken[column])
        chosen[entries[at]] = is_chosen
        is_taken[row] |= is_chosen
        is_taken[column] |= is_chosen
    kept = 0
    for at in range(count):
        entry = entries[kept] = entries[at]
        kept += not (is_taken[matrix.row[entry]] | is_taken[rows + matrix.column[entry]])
    return kept


# ---- Step 2: the rest, along its entries ---------------------------------------------------------
#
# This and step 3 add one row at a time, by the path of least cost that ends at a free column. A
# cost is a negated weight, less the potentials of its row and column. Here a search visits only
# the columns that entries lead to, and may instead end by leaving a row without a partner.


@rare_helper
def _solve_rest(
    matrix: SparseMatrix, margin: float, count: int, room: AssignmentRoom, chosen: Flags
) -> bool:
    """Choose among the `count` open entries. False if another answer is within `margin`."""
    entries = room.open_entries[:count]
    for entry in entries:
        room.first_entry[matrix.row[entry]] = NONE
    for entry in entries:
        row = matrix.row[entry]
        room.next_entry[entry], room.first_entry[row] = room.first_entry[row], entry
    for attempt in range(2 if margin > 0 else 1):
        for entry in entries:
            row, column = matrix.row[entry], matrix.column[entry]
            room.column_of[row] = room.row_of[column] = NONE
            room.row_potential[row] = room.column_potential[column] = 0.0
            room.distance[column] = np.inf
        for entry in entries:
            if room.first_entry[matrix.row[entry]] == entry:
                _add_sparse_row(matrix, matrix.row[entry], margin, room, chosen)
        for entry in entries:
            is_pair = room.column_of[matrix.row[entry]] == matrix.column[entry]
            if attempt and is_pair != chosen[entry]:
                return False
            chosen[entry] = is_pair
    return True


@helper
def _add_sparse_row(
    matrix: SparseMatrix, new_row: int, margin: float, room: AssignmentRoom, chosen: Flags
) -> None:
    """Add a row, with the `chosen` entries lighter by `margin`.

    `room.columns` lists those that are settled, and after them those that are only reached.
    """
    columns, distance = room.columns, room.distance
    row, settled, reached, length = new_row, 0, 0, 0.0
    row_left_out, length_without, end = new_row, np.inf, NONE
    while row != NONE:
        start, entry = length - room.row_potential[row], room.first_entry[row]
        if start < length_without:
            row_left_out, length_without = row, start
        while entry != NONE:
            column = matrix.column[entry]
            cost = margin * chosen[entry] - matrix.weight[entry] - room.column_potential[column]
            # Rounding must not bring a column nearer than those that are settled.
            through_row = max(start + cost, length) if settled else start + cost
            if distance[column] == np.inf:
                columns[reached], reached = column, reached + 1
            if through_row < distance[column]:
                distance[column], room.reached_from[column] = through_row, row
            entry = room.next_entry[entry]
        nearest, length = NONE, length_without
        for at in range(settled, reached):
            own, is_free = distance[columns[at]], room.row_of[columns[at]] == NONE
            if own < length or (own == length and is_free):
                nearest, length = at, own
        row = end = NONE
        if nearest != NONE:
            end, columns[nearest] = columns[nearest], columns[settled]
            columns[settled], settled, row = end, settled + 1, room.row_of[end]
    _move_potentials(new_row, columns[:settled], length, room)
    if end == NONE:
        end, room.column_of[row_left_out] = room.column_of[row_left_out], NONE
    _flip_path(end, room)
    for column in columns[:reached]:
        distance[column] = np.inf


@helper
def _move_potentials(new_row: int, settled: Indices, length: float, room: AssignmentRoom) -> None:
    """Make the costs along a path of this length zero, and leave no other negative."""
    room.row_potential[new_row] += length
    for column in settled:
        room.column_potential[column] -= length - room.distance[column]
        if room.row_of[column] != NONE:
            room.row_potential[room.row_of[column]] += length - room.distance[column]


@helper
def _flip_path(column: int, room: AssignmentRoom) -> None:
    """Go back from a column to the new row, giving each column the row that reached it."""
    while column != NONE:
        row = room.row_of[column] = room.reached_from[column]
        column, room.column_of[row] = room.column_of[row], column


# ---- Step 3: the whole matrix, as SciPy solves it ------------------------------------------------
#
# This is the method of Jonker and Volgenant, as Crouse gives it for rectangles. Which of several
# optima it finds depends on the order of every step and every sum, so none may be changed.


@rare_helper
def _solve_whole(
    matrix: SparseMatrix, rows: int, columns: int, room: AssignmentRoom, chosen: Flags
) -> None:
    """Give each row of the shorter side a partner, at the least total of the negated weights."""
    if columns < rows:
        matrix = SparseMatrix(matrix.column, matrix.row, matrix.weight)
        rows, columns = columns, rows
    for row in range(rows):
        room.first_entry[row] = room.column_of[row] = NONE
        room.row_potential[row] = 0.0
    for column in range(columns):
        room.row_of[column] = NONE
        room.column_potential[column] = room.costs[column] = 0.0
    for entry in range(len(matrix.weight)):
        if matrix.weight[entry] > 0:
            row = matrix.row[entry]
            room.next_entry[entry], room.first_entry[row] = room.first_entry[row], entry
    for row in range(rows):
        _add_row(matrix, row, columns, room)
    for entry in range(len(matrix.weight)):
        is_pair = room.column_of[matrix.row[entry]] == matrix.column[entry]
        chosen[entry] = is_pair and matrix.weight[entry] > 0


@helper
def _add_row(matrix: SparseMatrix, new_row: int, count: int, room: AssignmentRoom) -> None:
    """Find the shortest path from a row to a free one of `count` columns, and flip its pairs."""
    columns, distance = room.columns, room.distance
    for at in range(count):
        columns[at], distance[at] = count - 1 - at, np.inf
    row, left, length = new_row, count, 0.0
    while row != NONE:
        _spread_row(matrix, row, -1.0, room)
        nearest = _nearest_column(row, length, left, room)
        _spread_row(matrix, row, 0.0, room)
        left -= 1
        columns[nearest], columns[left] = columns[left], columns[nearest]
        length, row = distance[columns[left]], room.row_of[columns[left]]
    _move_potentials(new_row, columns[left:count], length, room)
    _flip_path(columns[left], room)


@helper
def _spread_row(matrix: SparseMatrix, row: int, factor: float, room: AssignmentRoom) -> None:
    entry = room.first_entry[row]
    while entry != NONE:
        room.costs[matrix.column[entry]] = factor * matrix.weight[entry]
        entry = room.next_entry[entry]


@helper
def _nearest_column(row: int, length: float, count: int, room: AssignmentRoom) -> int:
    """Shorten the open columns' paths through a row, and give the nearest one's place in the list.

    Of equals, that is the last free one, or else the first.
    """
    nearest, least = 0, np.inf
    for at in range(count):
        column = room.columns[at]
        through_row = length + room.costs[column] - room.row_potential[row]
        through_row -= room.column_potential[column]
        if through_row < room.distance[column]:
            room.distance[column], room.reached_from[column] = through_row, row
        distance = room.distance[column]
        if distance < least or (distance == least and room.row_of[column] == NONE):
            nearest, least = at, distance
    return nearest
