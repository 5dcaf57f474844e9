"""The tags that a sensor tells apart."""

from collections.abc import Sequence

import numpy as np

from sandlot.core.errors import WorldError, suggest
from sandlot.simulation.labels import label

Tag = str | int
NO_TEAM = -1.0
MAX_TAGS = 256
_ANY, _OURS, _THEIRS = range(3)
_SIDES = {"ours": _OURS, "theirs": _THEIRS}


def tag_number(tag: Tag) -> float:
    if isinstance(tag, str):
        return float(label(tag))
    elif isinstance(tag, (int, np.integer)):
        return float(tag)
    else:
        raise WorldError(f"A tag is a string or a whole number, but got {tag!r}.")


class Tags:
    """An ordered list of tags. "goal:ours" and "goal:theirs" split the tag "goal" by the shape's team."""

    def __init__(self, names: Sequence[Tag], sensor: str) -> None:
        if not isinstance(names, list | tuple | range) or len(names) > MAX_TAGS:
            raise WorldError(
                f'{sensor} needs a list of at most {MAX_TAGS} tags, as in ["food", "wall"], '
                f"but got {names!r:.80}."
            )
        self.names = tuple(names)
        self.count = len(names)
        self._full = _constant([tag_number(name) for name in names])
        parts = [_split(name) for name in names]
        for place, (tag, side) in enumerate(parts):
            for other, (other_tag, other_side) in enumerate(parts[:place]):
                if tag == other_tag and (side == other_side or _ANY in (side, other_side)):
                    raise WorldError(
                        f"The tags {names[other]!r} and {names[place]!r} of {sensor} match the same shapes. "
                        "Keep one."
                    )
        self._numbers = _constant([tag_number(tag) for tag, _ in parts])
        self._sides = _constant([side for _, side in parts])

    def match(self, number: float, team: float, our_team: int) -> int:
        """The place of a shape's tag in the list, or `count` if it is not there."""
        side = _ANY if team == NO_TEAM else _OURS if team == our_team else _THEIRS
        for place in range(self.count):
            if self._numbers[place] == number and (self._sides[place] == _ANY or self._sides[place] == side):
                return place
        return self.count

    def place_of(self, name: Tag) -> int:
        number = tag_number(name)
        for place in range(self.count):
            if self._full[place] == number:
                return place
        raise _unlisted(self, name)


def _split(name: Tag) -> tuple[Tag, int]:
    tag, _, side = str(name).rpartition(":")
    return (tag, _SIDES[side]) if tag and side in _SIDES else (name, _ANY)


def _constant(numbers: Sequence[float]) -> np.ndarray:
    array = np.array(numbers, float)
    array.flags.writeable = False
    return array


def _unlisted(tags: Tags, name: Tag) -> WorldError:
    return WorldError(f"The sensor has no tag {name!r}. {suggest(str(name), map(str, tags.names))}")
