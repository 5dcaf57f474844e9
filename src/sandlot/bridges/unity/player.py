"""One player's side of the conversation: starting it, the greeting, its steps, and restarting it."""

import logging
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from time import monotonic
from typing import Any, Literal

from google.protobuf.message import DecodeError

import sandlot
from sandlot.bridges.unity.build import Process, arguments, log_file
from sandlot.bridges.unity.errors import PlayerGoneError, ProtocolError, UnityError
from sandlot.bridges.unity.listener import MOST_BYTES, Listener
from sandlot.bridges.unity.messages import CARRY_ON, CLOSE, PROTOCOL_VERSION, RESET, Message, Reply, Request
from sandlot.bridges.unity.scene import News, Scene
from sandlot.bridges.unity.settings import UnitySettings
from sandlot.core.environment import Actions

SECONDS_BEFORE_A_NOTE = 10

log = logging.getLogger("sandlot")


@dataclass(frozen=True)
class Launch:
    """What all players are started with. With no `executable`, it is the editor."""

    executable: Path | None
    settings: UnitySettings
    logs: Path | None
    deliver: Callable[[Listener, bytes | None], None]
    next_seed: Callable[[], int]
    opening_frames: Callable[[int], bytes]
    """The side channels' frames for a new player, given its seed."""


class Player:
    """`awaited` is what Unity is to send next, or None while it waits for us or is gone for good."""

    def __init__(self, launch: Launch, copy: int, port: int, scene: Scene) -> None:
        self._launch, self.copy, self._port, self._scene = launch, copy, port, scene
        self._name = f"Unity player {copy}" if launch.executable else "The Unity editor"
        self._log = log_file(launch.settings, copy, launch.logs) if launch.executable else None
        self._running = ExitStack()
        self._restarts: list[float] = []
        self._has_stepped = False
        self._waited: float | None = None
        self._process: Process | None = None
        self.awaited: Literal["greeting", "ready", "first step", "step"] | None = None
        self.gone: PlayerGoneError | None = None
        self.frames = b""
        """For the side channels, with the next reply."""

    def start(self) -> None:
        launch = self._launch
        self.listener = Listener(launch.settings.host, self._port, launch.deliver)
        self._running.callback(self.listener.close)
        self.awaited, self._waited, self.seed = "greeting", None, launch.next_seed()
        if launch.executable is None:
            log.warning(f"Listening on port {self.listener.port}. Press Play in the Unity editor.")
            return
        if self._log:
            self._make_room_for(self._log)
        args = arguments(launch.settings, self.copy, self.listener.port, self._log)
        self._process = Process(launch.executable, args)
        self._running.callback(self._process.kill)

    def answer(self, actions: Mapping[str, Actions]) -> None:
        reply = Reply()
        self._scene.answer(actions, reply.input.step.behaviors)
        self._send(reply, "step")

    def receive(self, data: bytes | None) -> News | None:
        """Return None for the calls that come before the first step."""
        if data is None:
            limit = f"{MOST_BYTES // 2**20} MiB"
            return self._lose(f"broke off a call: it crashed, or its message was over the limit of {limit}")
        try:
            request = Request.FromString(data)
            if request.header.status == CLOSE:
                return self._lose("exited" if self._process else "left play mode", orderly=True)
            return self._read(request)
        except (DecodeError, UnicodeDecodeError):
            raise ProtocolError(f"{self._name} sent a message that is cut off or corrupt.") from None
        except ProtocolError as error:
            raise ProtocolError(f"{self._name} sent a message that cannot be used. {error}") from None

    def check(self, seconds: float) -> News | None:
        """See whether it still may answer. `seconds` have passed since the last check."""
        if self._waited is None:  # it was asked since then
            self._waited = 0.0
            return None
        before, self._waited, timeout = self._waited, self._waited + seconds, self._launch.settings.timeout
        if self._process and (ending := self._process.ending()):
            return self._lose(ending)
        if not self._process and self.awaited != "greeting" and not self.listener.is_connected():
            return self._lose("exited without a goodbye, so it may have crashed")
        # The editor may be paused, or at a breakpoint, for as long as its user likes.
        if self._waited >= timeout and (self._process or self.awaited == "greeting"):
            return self._lose(self._overdue(timeout))
        if before < SECONDS_BEFORE_A_NOTE <= self._waited and (self._process or self.awaited != "greeting"):
            what = "connect" if self.awaited == "greeting" else "ask for a decision"
            log.warning(
                f"{self._name} has yet to {what}. Waiting{'' if self._process else ': is it paused?'}"
            )
        return None

    def dismiss(self) -> None:
        """Ask it to quit. One that has not connected cannot hear, so it is not waited for."""
        if self.awaited == "greeting":
            self._process = None
        elif self._has_stepped or self.awaited:
            self.listener.dismiss()

    def wait_for_exit(self, deadline: float) -> None:
        if self._process:
            self._process.wait(max(0, deadline - monotonic()))

    def close(self) -> None:
        self._running.close()

    def _read(self, request: Any) -> News | None:
        if request.header.status != CARRY_ON:
            raise ProtocolError(f"Its status is {request.header.status}; expected {CARRY_ON} or {CLOSE}.")
        if self.awaited == "greeting":
            self._welcome(request.output.greeting)
        elif self.awaited == "ready":
            self.frames = self._launch.opening_frames(self.seed)
            self._send(Reply(input={"step": {"command": RESET}}), "first step")
        else:
            self.awaited, self._has_stepped = None, True
            return self._scene.read(request.output)
        return None

    def _welcome(self, greeting: Any) -> None:
        if greeting.protocol_version.partition(".")[0] != PROTOCOL_VERSION.partition(".")[0]:
            raise ProtocolError(
                f"It speaks protocol {greeting.protocol_version[:40]!r} (package "
                f"{greeting.package_version[:40]!r}), and Sandlot speaks {PROTOCOL_VERSION}. Their first "
                "numbers must be equal, as they are from com.unity.ml-agents 1.0 on."
            )
        self._scene.package_version = greeting.package_version
        self._scene.announce(greeting.brains)
        reply = Message(header={"status": CARRY_ON})
        welcome = reply.input.welcome
        welcome.seed, welcome.areas = self.seed, self._launch.settings.areas
        welcome.protocol_version, welcome.package_version = PROTOCOL_VERSION, sandlot.__version__
        for capability in welcome.capabilities.DESCRIPTOR.fields:
            setattr(welcome.capabilities, capability.name, True)
        self.awaited, self._waited = "ready", None
        self.listener.reply(reply.SerializeToString())

    def _send(self, reply: Any, awaited: Literal["first step", "step"]) -> None:
        # Setting the frames, even to nothing, also puts in the parts that Unity reads without looking.
        reply.header.status, reply.input.step.side_channel = CARRY_ON, self.frames
        self.awaited, self._waited, self.frames = awaited, None, b""
        self.listener.reply(reply.SerializeToString())

    def _overdue(self, timeout: float) -> str:
        within = f"within {timeout:g} s (unity.timeout or --timeout-wait)"
        if self.awaited != "greeting":
            return f"asked for no decision {within}. It has hung, or no agent requests decisions"
        needs = "an Agent whose Behavior Type is Default, and HTTP_PROXY and HTTPS_PROXY must spare localhost"
        play = "" if self._process else "Press Play once the trainer is listening. "
        return f"did not connect to port {self.listener.port} {within}. {play}The scene needs {needs}"

    def _lose(self, what: str, orderly: bool = False) -> News:
        """Give up on this process, and start another if the limits allow."""
        if orderly:
            self.listener.dismiss()
            self.wait_for_exit(monotonic() + 1)
        self.close()
        self.awaited, self._process = None, None
        message = f"{self._name} {what}."
        if not self._has_stepped:  # it would only fail in the same way again
            raise PlayerGoneError(message + self._where_to_look(), orderly)
        if self._launch.executable is None:
            self.gone = PlayerGoneError(message, orderly)
        elif refusal := self._restart():
            self.gone = PlayerGoneError(f"{message} {refusal}{self._where_to_look()}", orderly)
        else:
            log.warning(f"{message} Restarting it; its open episodes are abandoned.")
        return self._scene.abandon()

    def _restart(self) -> str | None:
        """Return why not, if it cannot be."""
        settings, now = self._launch.settings, monotonic()
        if settings.max_restarts is not None and len(self._restarts) >= settings.max_restarts:
            return f"It has had the {settings.max_restarts} restarts that unity.max_restarts allows."
        recent = sum(now - then < settings.restart_period for then in self._restarts)
        if settings.restart_rate is not None and recent >= settings.restart_rate:
            period = f"{settings.restart_period:g} s"
            return (
                f"It has had the {settings.restart_rate} restarts in {period} that unity.restart_rate allows."
            )
        self._restarts.append(now)
        try:
            self.start()
        except UnityError as error:
            self.close()
            self.awaited = None
            return str(error)
        return None

    def _make_room_for(self, file: Path) -> None:
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UnityError(f"Cannot make the folder {file.parent} for logs: {error.strerror}.") from None
        if self._restarts:
            with suppress(OSError):  # Unity would overwrite the one log that says what went wrong
                file.replace(file.with_stem(f"{file.stem}-crash-{len(self._restarts)}"))

    def _where_to_look(self) -> str:
        return f" Its log is {self._log}." if self._log else ""
