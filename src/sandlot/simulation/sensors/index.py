"""Finds the shapes near a point, in a time that does not grow with the arena."""

import math

from sandlot.simulation.column import Column
from sandlot.simulation.sensors.geometry import (
    RECORD,
    X,
    Y,
    form_at,
    half_height,
    is_circle,
    left_end,
    right_end,
)

_COPIES = 8  # cells grow until the average shape lies in about this many
_CACHED = 2**17  # numbers that a processor keeps close at hand
_GOLDEN = (math.sqrt(5.0) - 1.0) / 2.0


class Index:
    """Square cells over the whole plane, hashed into buckets that hold a copy of each shape crossing them.

    The cells of a row take neighbouring buckets, so a search reads one run of memory for each row.
    A shape that crosses more cells than there are shapes goes in a last bucket, which every search reads.
    """

    def __init__(self) -> None:
        self.records = Column("d")  # by bucket
        self.runs = Column("q")  # what `search` found: a start and a stop in `records` for each run
        self._starts = Column("q")  # where each bucket begins in `records`
        self._entries = Column("q")  # while building: a bucket and a shape for each copy
        self._size = 1.0
        self._buckets = 1
        self._stride = 1
        self._fetched = 0.0  # stored only so that the reads are not optimised away

    def build(self, shapes: Column, size: float) -> None:
        """Index some records, in cells of at least this size."""
        count = len(shapes) // RECORD
        self._size, self._buckets = size, 1
        while self._buckets < count:
            self._buckets *= 2
        self._stride = int(self._buckets * _GOLDEN) | 1  # spreads the rows evenly
        while self._crowded(shapes, count):
            self._size *= 2.0
        self._entries.clear()
        for at in range(0, len(shapes), RECORD):
            if self._cells_under(shapes, at) > count:
                self._enter(self._buckets, at)
            else:
                self._enter_rows(shapes, at)
        self._sort(shapes)

    def search(self, x: float, y: float, reach: float) -> bool:
        """Fill `runs` with at least the shapes within `reach`. Decline if reading them all is as quick."""
        reach += 0.001 * self._size  # for rounding
        left, bottom = self._cell(x - reach), self._cell(y - reach)
        columns, rows = self._cell(x + reach) + 1 - left, self._cell(y + reach) + 1 - bottom
        if float(columns) * rows > self._buckets:
            return False
        self.runs.clear()
        self._add_run(self._buckets, self._buckets + 1)
        for row in range(bottom, bottom + rows):
            first = self._bucket(left, row)
            self._add_run(first, min(first + columns, self._buckets))
            if first + columns > self._buckets:
                self._add_run(0, first + columns - self._buckets)
        if len(self.records) > _CACHED:
            self._fetch()
        return True

    def _cell(self, coordinate: float) -> int:
        return math.floor(coordinate / self._size)

    def _bucket(self, column: int, row: int) -> int:
        last = self._buckets - 1
        return (column + (row & last) * self._stride) & last

    def _add_run(self, first: int, stop: int) -> None:
        self.runs.append(self._starts[first])
        self.runs.append(self._starts[stop])

    def _fetch(self) -> None:
        """Read through the runs with no branch on the data, so that their cache misses overlap."""
        records, runs, total = self.records, self.runs, 0.0
        for run in range(0, len(runs), 2):
            for at in range(runs[run], runs[run + 1], RECORD):
                total += records[at]
        self._fetched = total

    def _cells_under(self, shapes: Column, at: int) -> float:
        """Roughly."""
        form = form_at(shapes, at)
        along, across = form[2], form[2] if is_circle(form) else form[3]
        return (2.0 * along / self._size + 1.0) * (2.0 * across / self._size + 1.0)

    def _crowded(self, shapes: Column, count: int) -> bool:
        copies = 0.0
        for at in range(0, len(shapes), RECORD):
            cells = self._cells_under(shapes, at)
            copies += 1.0 if cells > count else cells
        return copies > _COPIES * count

    def _enter_rows(self, shapes: Column, at: int) -> None:
        x, y, form = shapes[at + X], shapes[at + Y], form_at(shapes, at)
        height, half = half_height(form), 0.5005 * self._size  # for rounding
        for row in range(self._cell(y - height), self._cell(y + height) + 1):
            above = y - (row + 0.5) * self._size
            left, right = left_end(x, above, form, half), right_end(x, above, form, half)
            for column in range(self._cell(left), self._cell(right) + 1):
                self._enter(self._bucket(column, row), at)

    def _enter(self, bucket: int, at: int) -> None:
        self._entries.append(bucket)
        self._entries.append(at)

    def _sort(self, shapes: Column) -> None:
        """A counting sort: find where each bucket ends, then fill it backward."""
        entries, starts, records = self._entries, self._starts, self.records
        starts.clear()
        for _ in range(self._buckets + 2):
            starts.append(0)
        for entry in range(0, len(entries), 2):
            starts[entries[entry]] += RECORD
        for bucket in range(1, len(starts)):
            starts[bucket] += starts[bucket - 1]
        while len(records) < starts[self._buckets]:
            records.append(0.0)
        for entry in range(0, len(entries), 2):
            bucket, at = entries[entry], entries[entry + 1]
            to = starts[bucket] - RECORD
            starts[bucket] = to
            for field in range(RECORD):
                records[to + field] = shapes[at + field]
