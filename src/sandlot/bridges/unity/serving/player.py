"""The calls that a Unity player makes, in their order."""

import itertools
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from typing import Any

from sandlot.bridges.unity.messages import CARRY_ON, QUIT, RESET, Message
from sandlot.bridges.unity.serving.channels import apply_messages, statistics_bytes
from sandlot.bridges.unity.serving.encoder import field
from sandlot.bridges.unity.serving.link import Closed, Link
from sandlot.bridges.unity.serving.scene import Scene
from sandlot.bridges.unity.serving.troupe import Troupe
from sandlot.core.environment import Environment, Step

_HEADER = Message(header={"status": CARRY_ON}).SerializeToString()


@dataclass(frozen=True)
class Build:
    """What a player serves."""

    open: Callable[[int, int, int], AbstractContextManager[Environment]]
    """Takes the trainer's number of areas, its seed, and how many were opened before."""
    parameters: Mapping[str, type]
    """The type of each parameter that the trainer can set."""
    names: Mapping[str, str]
    """The trainer's name for each behaviour that it knows by another."""


class Player:
    def __init__(self, build: Build, link: Link) -> None:
        self.decisions = 0
        self._build, self._link = build, link
        self._ids = itertools.count()
        self._troupes: dict[str, Troupe] = {}
        self._keys: list[str] = []

    def run(self, welcome: Any) -> str:
        """Serve the trainer that sent `welcome`, until it is done. Return a clause on how that came."""
        try:
            with ExitStack() as stack:
                areas, build = max(welcome.areas, 1), self._build
                scene = Scene(lambda count: build.open(areas, welcome.seed, count), build.parameters, stack)
                self._serve(scene, welcome.capabilities)
        except Closed as closed:
            return str(closed)
        except BaseException:
            self._link.say_farewell()  # so that the trainer saves its work now, and not after a time-out
            raise
        return "The trainer has finished"

    def _serve(self, scene: Scene, able: Any) -> None:
        request, news = _HEADER, None
        while (order := self._link.exchange(request).step).command != QUIT:
            if order.side_channel:
                apply_messages(order.side_channel, scene)
            if news is None or order.command == RESET:
                news = scene.reset()
            else:
                answers = {entry.key: entry.value for entry in order.behaviors}
                waiting = {name: len(step.decisions) for name, step in news.items() if len(step.decisions)}
                news = scene.step({name: self._troupes[name].read_actions(answers) for name in waiting})
                self.decisions += sum(waiting.values())
            request = self._request(scene, news, able)

    def _request(self, scene: Scene, news: Mapping[str, Step], able: Any) -> bytes:
        infos, brains = dict.fromkeys(self._keys, b""), list[Any]()
        for name, step in news.items():
            if name not in self._troupes:
                known_as = self._build.names.get(name, name)
                self._troupes[name] = Troupe(known_as, scene.env.behaviors[name], self._ids, able)
            self._troupes[name].report(step, infos, brains)
        parts = [field(2, field(1, key.encode()) + field(2, each)) for key, each in infos.items()]
        if statistics := scene.take_statistics():
            parts.append(field(3, statistics_bytes(statistics)))
        output = field(1, b"".join(parts))
        if brains:
            self._keys = list(infos)
            output += field(2, b"".join(field(5, brain.SerializeToString()) for brain in brains))
        return _HEADER + field(2, output)
