"""The tags that a sensor tells apart. "goal:ours" and "goal:theirs" split the tag "goal" by team."""

from collections.abc import Sequence

import numpy as np

from sandlot.core.errors import WorldError
from sandlot.simulation.labels import label

Tag = str | int
NO_TEAM = -1.0
MAX_TAGS = 256
_LISTED, _BARE, _SIDE = range(3)  # a table's columns: the tag as listed, without its side, and that side
_ANY, _OURS, _THEIRS = range(3)
_SIDES = {"ours": _OURS, "theirs": _THEIRS}


def tag_number(tag: Tag) -> float:
    if isinstance(tag, str):
        return float(label(tag))
    elif isinstance(tag, (int, np.integer)):
        return float(tag)
    else:
        raise WorldError(f"A tag is a string or a whole number, but got {tag!r}.")


def tag_table(tags: Sequence[Tag], sensor: str) -> np.ndarray:
    """Check a sensor's tags, and return a row of numbers for each."""
    if not isinstance(tags, list | tuple | range) or len(tags) > MAX_TAGS:
        raise WorldError(
            f'{sensor} needs a list of at most {MAX_TAGS} tags, as in ["food", "wall"], but got {tags!r:.80}.'
        )
    table = np.array([_row(tag) for tag in tags], float).reshape(len(tags), 3)
    for place, (_, bare, side) in enumerate(table):
        for other, (_, other_bare, other_side) in enumerate(table[:place]):
            if bare == other_bare and (side == other_side or _ANY in (side, other_side)):
                raise WorldError(
                    f"The tags {tags[other]!r} and {tags[place]!r} of {sensor} match the same shapes."
                )
    table.flags.writeable = False
    return table


def place_of_shape(table: np.ndarray, number: float, team: float, our_team: int) -> int:
    """The row that a shape's tag and team match, or the table's length."""
    side = _ANY if team == NO_TEAM else _OURS if team == our_team else _THEIRS
    for place in range(len(table)):
        if table[place, _BARE] == number and (table[place, _SIDE] == _ANY or table[place, _SIDE] == side):
            return place
    return len(table)


def place_of_tag(table: np.ndarray, tag: Tag) -> int:
    """The row of a tag as it was listed, or the table's length."""
    number = tag_number(tag)
    for place in range(len(table)):
        if table[place, _LISTED] == number:
            return place
    return len(table)


def _row(tag: Tag) -> tuple[float, float, int]:
    bare, _, side = str(tag).rpartition(":")
    if bare and side in _SIDES:
        return tag_number(tag), tag_number(bare), _SIDES[side]
    return tag_number(tag), tag_number(tag), _ANY
