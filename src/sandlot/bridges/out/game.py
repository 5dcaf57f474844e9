"""One copy of a world as a PettingZoo game, in which each episode of an agent has a name of its own."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from sandlot.bridges.out.host import MOST_TURNS, Host
from sandlot.bridges.out.offer import Offer
from sandlot.bridges.values import MASK
from sandlot.core.environment import Reports, Step
from sandlot.core.errors import SettingsError, suggest
from sandlot.simulation.agents import agent_name


class Place:
    """One slot of the world, which agents take one after another."""

    def __init__(self, offer: Offer, slot: int, name: str) -> None:
        self.offer, self.slot = offer, slot
        self.name = name
        self.stem, _, number = name.rpartition("_")
        self.number = int(number)
        self.action_space = offer.action_space()
        self.observation_space = offer.observation_space()
        # Board games have made this the form that most libraries read.
        self.shows_mask = offer.masked and isinstance(self.action_space, spaces.Discrete)
        if self.shows_mask:
            mask = spaces.Box(0, 1, offer.spec.branches, np.int8)
            self.observation_space = spaces.Dict({"observation": self.observation_space, MASK: mask})
        self.player: Player | None = None
        self.lives = 0  # begun in this game


@dataclass(eq=False)
class Player:
    """One episode in a place, and its latest report."""

    place: Place
    team: int
    obs: dict[str, np.ndarray]  # one row each
    allowed: np.ndarray
    name: str = ""  # given when it joins a game
    owed: float = 0.0
    deciding: bool = False
    terminated: bool = False
    truncated: bool = False
    outcome: float = math.nan

    @property
    def over(self) -> bool:
        return self.terminated or self.truncated

    def observe(self) -> Any:
        offer = self.place.offer
        obs = offer.observation(self.obs, 0)
        return {"observation": obs, MASK: offer.mask(self.allowed[0])} if self.place.shows_mask else obs

    def info(self) -> dict[str, Any]:
        info: dict[str, Any] = {"team": self.team}
        if self.place.offer.masked:
            info[MASK] = self.place.offer.mask(self.allowed[0])
        if not math.isnan(self.outcome):
            info["outcome"] = self.outcome
        return info

    def collect(self) -> float:
        """Hand on the reward that has been reported since the last call."""
        reward, self.owed = self.owed, 0.0
        return reward


class Game:
    """Its guests are the behaviours with no policy. It is over when the arena ends, or all of them have."""

    def __init__(self, host: Host) -> None:
        names = [name for name in host.free_behaviors if name not in host.policies]
        if not names:
            raise SettingsError(f"Every behaviour of {host.name} has a policy, so no agent is left to drive.")
        self._host = host
        self._places: dict[str, list[Place]] = {}
        offers = host.describe(names)
        self.offers = list(offers.values())
        for name, offer in offers.items():
            # PettingZoo wants one kind of space for all agents, and its API test fails on a mixture.
            offer.is_dict = any(other.is_dict for other in offers.values())
            host.invite(name)
            members = host.env.members(name)
            self._places[name] = [Place(offer, slot, agent_name(agent)) for slot, agent in enumerate(members)]
        self._by_name = {place.name: place for places in self._places.values() for place in places}
        self._everywhere = list(self._by_name.values())
        self._stride = 1 + max(place.number for place in self._everywhere)
        self.names = list(self._by_name)
        """Each place's first name, then the names of later lives in this game."""
        self._can_go_on = False  # the world has begun an episode that nobody has seen

    def place_of(self, name: str) -> Place:
        if name not in self._by_name:
            raise SettingsError(f"There is no agent {name!r}. {suggest(str(name), self.names)}")
        return self._by_name[name]

    def reset(self, seed: int | None, options: dict[str, Any] | None) -> list[Player]:
        """Run to the first decision, and return those who play."""
        host = self._host
        changed = host.take_options(options)
        reopen = seed is not None or not host.is_seeded
        if reopen:
            host.seed(1, seed)
            self._members = {name: host.env.members(name) for name in self._places}
        if reopen or changed or not self._can_go_on:
            self._clear()
            news = host.advance(restart=not reopen)
            self._take_arrivals(news)
        for _ in range(MOST_TURNS):
            if any(player.deciding for player in self._present()):
                return self._begin()
            news = host.advance()
            self._take_endings(news)  # of episodes with no decision, which are passed over
            self._take_arrivals(news)
        raise host.impatient("any of the offered agents")

    def answer(self, player: Player, action: Any) -> None:
        """Until `advance`, a later answer replaces this one, so a step that was refused can be repeated."""
        offer = player.place.offer
        actions = offer.actions(action)
        if offer.masked:
            actions = offer.within(actions, player.allowed)
        self._host.env.answer(offer.name, np.array([player.place.slot]), actions)

    def advance(self) -> list[Player]:
        """Run until a guest decides or the game is over. Return those who ended, then those who play on."""
        for player in self._present():
            player.deciding = False
        ended: list[Player] = []
        for _ in range(MOST_TURNS):
            news = self._host.advance()
            leaving = self._take_endings(news)
            self._take_arrivals(news)
            ended += map(self._named, leaving)
            present = self._present()
            vacated = {player.place for player in leaving}
            arena_ended = any(not math.isnan(player.outcome) for player in leaving)
            if arena_ended or (leaving and all(player.place in vacated for player in present)):
                self._can_go_on = arena_ended or len(present) == len(leaving)
                return ended
            if any(player.deciding for player in present):
                return ended + [self._named(player) for player in present]
        raise self._host.impatient("any of the offered agents")

    def _present(self) -> list[Player]:
        return [place.player for place in self._everywhere if place.player]

    def _clear(self) -> None:
        for place in self._everywhere:
            place.player = None

    def _begin(self) -> list[Player]:
        for name in self.names[len(self._everywhere) :]:
            del self._by_name[name]
        del self.names[len(self._everywhere) :]
        for place in self._everywhere:
            place.lives = 0
        self._can_go_on = False
        return [self._named(player) for player in self._present()]

    def _named(self, player: Player) -> Player:
        """PettingZoo lets no name come back within a game, so later lives count on past the last place."""
        if not player.name:
            place = player.place
            player.name = f"{place.stem}_{place.number + place.lives * self._stride}"
            if place.lives:
                self.names.append(player.name)
                self._by_name[player.name] = place
            place.lives += 1
        return player

    def _take_endings(self, news: dict[str, Step]) -> list[Player]:
        leaving = []
        for name, (endings, _) in news.items():
            for row in range(len(endings)):
                player = self._note(name, endings, row)
                player.truncated = bool(endings.truncated[row])
                player.terminated, player.outcome = not player.truncated, float(endings.outcome[row])
                player.place.player = None
                leaving.append(player)
        return leaving

    def _take_arrivals(self, news: dict[str, Step]) -> None:
        """Note the decisions, and seat those who have joined but are not asked yet."""
        for name, (_, decisions) in news.items():
            for row in range(len(decisions)):
                self._note(name, decisions, row).deciding = True
        for place in self._everywhere:
            if place.player is None and (agent := self._members[place.offer.name][place.slot]).enabled:
                self._seat(place, agent.team)

    def _seat(self, place: Place, team: int) -> Player:
        allowed = np.ones((1, sum(place.offer.spec.branches)), bool)
        place.player = Player(place, int(team), place.offer.blank(1), allowed)
        return place.player

    def _note(self, name: str, reports: Reports, row: int) -> Player:
        place = self._places[name][reports.slot[row]]
        player = place.player or self._seat(place, reports.team[row])
        for key, values in reports.obs.items():
            player.obs[key][0] = values[row]
        if reports.mask is not None:
            player.allowed[0] = reports.mask[row]
        player.owed += float(reports.reward[row] + reports.group_reward[row])
        return player
