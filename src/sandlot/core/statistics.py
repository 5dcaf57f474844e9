"""What is kept of the values that a world records under one name."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Summary:
    count: int
    total: float
    last: float

    @property
    def mean(self) -> float:
        return self.total / self.count

    def __add__(self, later: Summary) -> Summary:
        return Summary(self.count + later.count, self.total + later.total, later.last)


def joined(earlier: Mapping[str, Summary], later: Mapping[str, Summary]) -> dict[str, Summary]:
    return {**earlier, **later} | {
        name: earlier[name] + later[name] for name in earlier.keys() & later.keys()
    }
