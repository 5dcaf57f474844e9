"""Where the tick writes what agents report."""

from array import array
from dataclasses import dataclass

from sandlot.simulation.sensors import VectorSensor


@dataclass
class Width:
    """How many values a behaviour observes: -1 until its first observation."""

    size: int


class Outbox:
    """Columns that gain a row for each decision, or each ending, of one behaviour."""

    def __init__(self, width: Width, masked: bool) -> None:
        self.width = width
        self.masked = masked
        self.by_heuristic = False
        self.slots = array("q")
        self.obs = array("f")
        self.masks = array("B")
        self.rewards = array("d")
        self.elapsed = array("d")
        self.kinds = array("q")  # endings only
        self.outcomes = array("d")  # endings only
        self.sensor = VectorSensor(self.obs)
