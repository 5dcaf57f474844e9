"""How to reach Unity, and how it is to run."""

from typing import Annotated, Literal

from pydantic import Field

from sandlot.core.settings import Count, Number, Settings, Whole

EDITOR_PORT, FIRST_BUILD_PORT, LAST_PORT = 5004, 5005, 65535

_Size = Annotated[Count, Field(lt=2**31)]
_Level = Annotated[Whole, Field(ge=-1, lt=2**31)]
_Limit = Annotated[Whole, Field(ge=0)]


class UnitySettings(Settings):
    """For Unity's editor and player builds."""

    host: Annotated[str, Field(min_length=1)] = "127.0.0.1"
    """The address to listen on. The protocol has no password, so any other lets the network in."""
    port: Annotated[Whole, Field(ge=0, le=LAST_PORT)] | None = None
    """The first player's port. By default 5004 for the editor and 5005 for builds; 0 picks free ones."""
    args: tuple[str, ...] = ()
    """More arguments for a build."""
    areas: _Size = 1
    """How many training areas a scene with an area replicator makes."""
    timeout: Annotated[Number, Field(gt=0)] = 60.0
    """The seconds to wait for Unity to connect, and for each step of a build."""
    graphics: bool | Literal["first"] = True
    """Whether builds draw: all, none, or only the first. Cameras see nothing without it."""
    width: _Size = 84
    """Of a build's window, in pixels."""
    height: _Size = 84
    """Of a build's window, in pixels."""
    quality: _Level = 5
    """The index of one of the project's quality levels."""
    time_scale: Annotated[Number, Field(gt=0, le=1e9)] = 20.0
    """How much faster than real time the game runs."""
    target_frame_rate: _Level = -1
    """The frames a second that Unity aims for; -1 is as many as it can."""
    capture_frame_rate: _Level = 60
    """The frames in a second of unscaled game time, however long they take; 0 follows the real clock."""
    max_restarts: _Limit | None = 10
    """How often each build may be restarted after a crash or hang. None is no limit."""
    restart_rate: _Limit | None = 1
    """How often each build may be restarted within `restart_period`. None is no limit."""
    restart_period: Annotated[Number, Field(ge=0)] = 60.0
    """In seconds."""
    flat_images: bool = False
    """Whether uncompressed images come in their declared order, from sensors that write by one index."""
