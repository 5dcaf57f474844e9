"""Random lifecycles, in both modes, against a plain model of the rules in docs/worlds.md."""

import functools
from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import scripted as s
from hypothesis import given, settings
from hypothesis import strategies as st

from sandlot import Academy, Actions, BehaviorSpec
from sandlot.core.returns import Returns
from sandlot.simulation.world import World
from sandlot.training.experience import Experience

WAGE = 8.0  # for each action
ABANDON, INTERRUPT, TERMINATE = 1, 2, 3


@dataclass
class Episode:
    steps: int = 0
    request: int = 0  # 1 to act, 2 to decide
    ending: int = 0
    reward: float = 0.0
    group_reward: float = 0.0
    paid: list = field(default_factory=lambda: [0.0, 0.0])  # what has been reported, own and group
    open: tuple | None = None  # the last decision's observation, action and step


@dataclass
class Person:
    enabled: bool = True
    dying: bool = False
    returning: bool = False
    episode: Episode | None = None
    initialized: int = 1
    begun: int = 0
    acted: int = 0
    mark: float = 0.5


class Model:
    """Slow and obvious. A transition is (obs, action, reward, group reward, ticks, next obs or None)."""

    def __init__(self, periods, limit, arena_limit):
        self.periods, self.limit, self.arena_limit = periods, limit, arena_limit
        self.slots = [Person(), Person(), None]
        self.clock = self.time = self.ending = 0
        self.transitions, self.returns = [], []
        self.begin_episodes()

    def playing(self):
        return [(slot, each) for slot, each in enumerate(self.slots) if each and each.episode]

    def begin_episodes(self):
        for person in self.slots:
            if person and person.enabled and not person.episode:
                person.episode = Episode()
                person.begun += 1

    def report(self, person, ticks, terminated=False):
        episode = person.episode
        obs = (self.clock, episode.steps, person.begun, person.acted, person.initialized, person.mark)
        if episode.open:
            before, action, then = episode.open
            earned = episode.reward, episode.group_reward
            self.transitions.append((before, action, *earned, ticks - then, None if terminated else obs))
        episode.paid = [episode.paid[0] + episode.reward, episode.paid[1] + episode.group_reward]
        episode.reward = episode.group_reward = 0.0
        return obs

    def tick(self, commands):
        self.time += 1
        acting = []
        for slot, person in self.playing():
            episode, period = person.episode, self.periods[slot]
            decides = episode.request == 2 or (period and episode.steps % period == 0)
            if decides or episode.request or period:
                acting.append(person)
            episode.request, episode.steps = 0, episode.steps + 1
            if decides:
                obs = self.report(person, episode.steps - 1)
                episode.open = obs, choice(slot, self.clock), episode.steps - 1
        for person in acting:
            person.acted += 1
            person.episode.reward += WAGE
        self.carry_out(commands)
        self.clock += 1
        if self.time == self.arena_limit:
            self.ending = max(self.ending, INTERRUPT)
        self.end_episodes()

    def carry_out(self, commands):
        for slot in range(s.SLOTS):
            for command in commands.get(slot, ()):
                self.command(command, slot)

    def command(self, command, slot):
        person = self.slots[slot]
        episode = (person and person.episode) or Episode()  # without one, what is done is lost
        group = [each for other, each in self.playing() if s.TEAMS[other] == s.TEAMS[slot]]
        endings = {s.END: TERMINATE, s.INTERRUPT: INTERRUPT, s.DESPAWN: TERMINATE}
        episode.ending = max(episode.ending, endings.get(command, 0))
        match command:
            case s.REWARD | s.SET_REWARD:
                episode.reward = episode.reward + 0.5 if command == s.REWARD else 1.0
            case s.GROUP_REWARD | s.GROUP_SET:
                for each in (member.episode for member in group):
                    each.group_reward = each.group_reward + 0.25 if command == s.GROUP_REWARD else 2.0
            case s.GROUP_END | s.GROUP_INTERRUPT:
                for each in (member.episode for member in group if member.enabled):
                    each.ending = max(each.ending, TERMINATE if command == s.GROUP_END else INTERRUPT)
            case s.ACT | s.DECIDE:
                episode.request = max(episode.request, 2 if command == s.DECIDE else 1)
            case s.WIN | s.DRAW | s.STOP_ALL:
                self.ending = max(self.ending, INTERRUPT if command == s.STOP_ALL else TERMINATE)
            case s.SWAP if episode.steps and person.enabled:
                episode.ending = max(episode.ending, ABANDON)
            case s.DISABLE if person and person.enabled:
                person.enabled, episode.ending = False, max(episode.ending, ABANDON)
            case s.ENABLE if person and not (person.enabled or person.dying):
                person.enabled, person.returning = True, bool(person.episode)
                person.initialized += not person.returning
            case s.DESPAWN if person:
                person.enabled, person.dying = False, True
                self.slots[slot] = person if person.episode else None
            case s.SPAWN if None in self.slots:
                self.slots[self.slots.index(None)] = Person(mark=1.5)
        self.begin_episodes()

    def end_episodes(self):
        for slot, person in self.playing():
            episode, ending = person.episode, person.episode.ending
            if ending != ABANDON or (person.enabled and not person.returning):
                ending = max(ending, self.ending, INTERRUPT * (episode.steps >= self.limit > 0))
            if ending:
                self.report(person, episode.steps, ending == TERMINATE)
                self.returns += [tuple(episode.paid)] * (ending != ABANDON)
                person.initialized += person.returning and person.enabled
                person.episode, person.returning = None, False
                self.slots[slot] = None if person.dying else person
        if self.ending:
            self.slots = [self.slots[0] or Person(), self.slots[1] or Person(), None]
            for person in self.slots[:2]:
                person.initialized += not person.enabled
                person.enabled = True
            self.ending = self.time = 0
        self.begin_episodes()


def choice(slot, clock):
    return 100 * slot + clock


class Store:
    """Drives a behaviour, and keeps what a trainer would."""

    named = fixed = ()

    def __init__(self):
        self.returns, self.sums = [], Returns()
        self.experience = Experience(BehaviorSpec.of(6, branches=(1000,)))

    def actor_for(self, name, spec, model):
        return self

    def act(self, step):
        finished, decisions = self.sums.add(step), step.decisions
        self.returns += zip(finished.returns.tolist(), finished.group_returns.tolist(), strict=True)
        choices = choice(decisions.slot, decisions.obs["obs"][:, 0].astype(int))
        actions = Actions(np.zeros((len(decisions), 0)), choices[:, None])
        self.experience.observe(step)
        self.experience.answer(actions, np.zeros(len(decisions)))
        return actions

    def transitions(self):
        for batch in self.experience.take(self.experience.closed) if self.experience.closed else ():
            obs = [tuple(row) for row in batch.obs["obs"].tolist()]
            for row, reward in enumerate(batch.reward):
                following = None if batch.terminated[row] else obs[batch.next[row]]
                group_reward = 0.0 if batch.group_reward is None else batch.group_reward[row]
                yield obs[row], batch.discrete[row, 0], reward, group_reward, batch.elapsed[row], following


def scripts(most):
    place = st.tuples(st.integers(1, s.TICKS - 1), st.integers(0, s.SLOTS - 1))
    commands = st.lists(st.integers(s.REWARD, s.SWAP), min_size=1, max_size=3)
    return st.dictionaries(place, commands, min_size=most // 4, max_size=most)


def at(tick, script):
    return {slot: commands for (when, slot), commands in script.items() if when == tick}


plans = st.fixed_dictionaries(
    {
        "periods": st.tuples(*[st.integers(0, 3)] * s.SLOTS),
        "limit": st.sampled_from([0, 0, 1, 3, 5]),
        "arena_limit": st.sampled_from([0, 0, 1, 4, 9]),
    }
)
LAST = {(s.TICKS, 0): [s.STOP_ALL]}  # closes every open decision


@functools.cache
def theatre(compiled):
    """Opens whatever was last staged. With its heuristics, it shares its compiled code with an `Academy`."""
    return World(s.Stage, compiled, {"wage": WAGE}, heuristics=True)


@settings(max_examples=100)
@given(scripts(32), plans)
def test_training_stores_the_models_transitions(script, plan):
    model = Model(**plan)
    for tick in range(1, s.TICKS + 1):
        model.tick(at(tick, script | LAST))

    s.stage(script=script | LAST, **plan)
    for compiled in (False, True):
        env = theatre(compiled).open(1, 0)
        assert env.compiled == compiled
        store, news = Store(), env.reset()
        while env.arenas[0].clock <= s.TICKS:
            news = env.step({name: store.act(step) for name, step in news.items()})
        assert Counter(store.transitions()) == Counter(model.transitions)
        assert store.returns == model.returns


@settings(max_examples=60)
@given(scripts(20), scripts(16), plans)
def test_a_game_that_also_acts_between_ticks_stores_the_models_transitions(script, between, plan):
    model = Model(**plan)
    for tick in range(1, s.TICKS + 1):
        model.tick(at(tick, script | LAST))
        model.carry_out(at(tick, between))
        model.end_episodes()

    for compiled in (False, True):
        store, world = Store(), s.stage(script=script | LAST, **plan)
        academy = Academy(world, compiled=compiled, trainer=store, parameters={"wage": WAGE})
        arena = academy.arenas[0]
        for tick in range(1, s.TICKS + 1):
            academy.step()
            for slot, commands in sorted(at(tick, between).items()):
                for command in commands:
                    arena.carry_out(command, arena.puppets[slot])
        assert academy.compiled == compiled
        assert Counter(store.transitions()) == Counter(model.transitions)
        returns = zip(academy.returns["Puppet"], academy.group_returns["Puppet"], strict=True)
        assert list(returns) == model.returns
