"""Measures what a picture costs: for a window, and for a camera in each mode."""

import statistics
from dataclasses import dataclass

from libraries import SANDLOT
from options import Options
from output import spread, table, verdict
from process import Job

_CAMERA = Job(SANDLOT, "drawing.camera", {"side": 84})
# Each with the pictures a second that it must reach, if any.
_PICTURES = {
    "Window, 600 x 600, as Python": (Job(SANDLOT, "drawing.window", {"side": 600}), 60),
    "Camera, 84 x 84, as Python": (_CAMERA.given(compiled=False), None),
    "Camera, 84 x 84, compiled": (_CAMERA.given(compiled=True), None),
}


@dataclass(frozen=True)
class Drawing:
    title: str = "Drawing a scene of 40 shapes"

    def __call__(self, options: Options) -> str:
        rows = []
        for name, (job, least) in _PICTURES.items():
            rates = [job.run()["rate"] for _ in range(options.repeats)]
            target = verdict(str(least), statistics.median(rates) >= least) if least else ""
            rows.append([name, spread(rates), target])
        return table(("Picture", "Pictures/s", "Target"), rows)
