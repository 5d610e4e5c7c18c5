"""The one-to-one assignment of the greatest total weight, with ties broken as SciPy breaks them.

TrackEval hands SciPy a frame's whole matrix, and of equal optima takes whichever that finds. Most
entries are zero and most optima are unique, so `assign` tries three ways, from cheap to dear:

1. An entry that outweighs the best other in its row and the best other in its column together is
   in every optimum. That settles nearly all of a frame.
2. What remains falls into small connected groups. Each is solved, and then solved again with its
   chosen entries made slightly lighter. If the answer stays, it is the only optimum.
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


class PathRoom(NamedTuple):
    """Scratch for `_solve`."""

    first_entry: Indices  # of each row. With `next_entry`, it lists the row's entries.
    next_entry: Indices
    costs: Floats  # of one row, spread over the columns
    row_potential: Floats
    column_potential: Floats
    distance: Floats  # of each column
    reached_from: Indices  # the row before each column on its shortest path
    columns: Indices  # those not yet reached, and after them the others
    column_of: Indices
    row_of: Indices


class AssignmentRoom(NamedTuple):
    """Scratch for `assign`. Rows and then columns are numbered together, as nodes."""

    open_entries: Indices
    best: Floats  # the two greatest weights at each node
    second: Floats
    is_taken: Flags
    parent: Indices  # leads to the node that stands for a connected group
    first_entry: Indices  # of each group
    next_entry: Indices
    place: Indices  # of each node, in its group's matrix
    group: SparseMatrix
    answer: Flags
    second_answer: Flags
    paths: PathRoom


def assignment_room(nodes: int, entries: int) -> AssignmentRoom:
    """Make scratch for matrices with up to so many rows and columns together, and entries."""

    def indices(count: int) -> Indices:
        return np.empty(count, np.int32)

    def floats(count: int) -> Floats:
        return np.empty(count)

    return AssignmentRoom(
        open_entries=indices(entries),
        best=floats(nodes),
        second=floats(nodes),
        is_taken=np.empty(nodes, bool),
        parent=indices(nodes),
        first_entry=indices(nodes),
        next_entry=indices(entries),
        place=indices(nodes),
        group=SparseMatrix(indices(entries), indices(entries), floats(entries)),
        answer=np.empty(entries, bool),
        second_answer=np.empty(entries, bool),
        paths=PathRoom(
            first_entry=indices(nodes),
            next_entry=indices(entries),
            costs=floats(nodes),
            row_potential=floats(nodes),
            column_potential=floats(nodes),
            distance=floats(nodes),
            reached_from=indices(nodes),
            columns=indices(nodes),
            column_of=indices(nodes),
            row_of=indices(nodes),
        ),
    )


def best_assignment(matrix: SparseMatrix, rows: int, columns: int, as_scipy: bool) -> Flags:
    """Flag the entries of the best assignment. Without `as_scipy`, any of equal ones will do."""
    chosen = np.empty(len(matrix.weight), bool)
    room = assignment_room(rows + columns, len(chosen))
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


@rare_helper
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
    if count and not _solve_groups(matrix, rows, margin, count, room, chosen):
        _solve(matrix, rows, columns, room.paths, chosen)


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


# ---- Step 2: connected groups --------------------------------------------------------------------


@helper
def _group_of(node: int, parent: Indices) -> int:
    while parent[node] != node:
        parent[node] = parent[parent[node]]
        node = parent[node]
    return node


@rare_helper
def _solve_groups(
    matrix: SparseMatrix, rows: int, margin: float, count: int, room: AssignmentRoom, chosen: Flags
) -> bool:
    """Solve each connected group of the open entries. False if one has a tie within `margin`."""
    entries, parent = room.open_entries[:count], room.parent
    for entry in entries:
        row, column = matrix.row[entry], rows + matrix.column[entry]
        parent[row], parent[column] = row, column
        room.first_entry[row] = room.place[row] = room.place[column] = NONE
    for entry in entries:
        group = _group_of(matrix.row[entry], parent)  # so that a row stands for each group
        parent[_group_of(rows + matrix.column[entry], parent)] = group
    for entry in entries:
        group = _group_of(matrix.row[entry], parent)
        room.next_entry[entry], room.first_entry[group] = room.first_entry[group], entry
    for entry in entries:
        is_first = room.first_entry[_group_of(matrix.row[entry], parent)] == entry
        if is_first and not _solve_group(matrix, rows, margin, entry, room, chosen):
            return False
    return True


@helper
def _solve_group(
    matrix: SparseMatrix, rows: int, margin: float, first: int, room: AssignmentRoom, chosen: Flags
) -> bool:
    """Solve the group whose list starts at the entry `first`, as a matrix of its own."""
    place, entry, count, own_rows, own_columns = room.place, first, 0, 0, 0
    while entry != NONE:
        row, column = matrix.row[entry], rows + matrix.column[entry]
        if place[row] == NONE:
            place[row], own_rows = own_rows, own_rows + 1
        if place[column] == NONE:
            place[column], own_columns = own_columns, own_columns + 1
        room.group.row[count], room.group.column[count] = place[row], place[column]
        room.group.weight[count] = matrix.weight[entry]
        entry, count = room.next_entry[entry], count + 1
    group, entry = entries_between(room.group, 0, count), first
    _solve(group, own_rows, own_columns, room.paths, room.answer)
    for at in range(count):
        chosen[entry], entry = room.answer[at], room.next_entry[entry]
        group.weight[at] -= margin * room.answer[at]
    if margin > 0:
        _solve(group, own_rows, own_columns, room.paths, room.second_answer)
        for at in range(count):
            if room.answer[at] != room.second_answer[at]:
                return False
    return True


# ---- Step 3: shortest augmenting paths -----------------------------------------------------------
#
# This is the method of Jonker and Volgenant, as Crouse gives it for rectangles. Which of several
# optima it finds depends on the order of every step and every sum, so none may be changed.


@rare_helper
def _solve(matrix: SparseMatrix, rows: int, columns: int, room: PathRoom, chosen: Flags) -> None:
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
def _add_row(matrix: SparseMatrix, new_row: int, count: int, room: PathRoom) -> None:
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
    room.row_potential[new_row] += length
    for column in columns[left:count]:
        room.column_potential[column] -= length - distance[column]
        if room.row_of[column] != NONE:
            room.row_potential[room.row_of[column]] += length - distance[column]
    column = columns[left]
    while column != NONE:
        row = room.row_of[column] = room.reached_from[column]
        column, room.column_of[row] = room.column_of[row], column


@helper
def _spread_row(matrix: SparseMatrix, row: int, factor: float, room: PathRoom) -> None:
    entry = room.first_entry[row]
    while entry != NONE:
        room.costs[matrix.column[entry]] = factor * matrix.weight[entry]
        entry = room.next_entry[entry]


@helper
def _nearest_column(row: int, length: float, count: int, room: PathRoom) -> int:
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
