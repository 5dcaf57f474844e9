"""A world that does to its agents what a script says. It is compiled once for all scripts."""

from collections import UserDict

import numpy as np

from sandlot import Actions, Agent, Agents, Arena, parameter

TICKS, SLOTS, TEAMS = 16, 3, (0, 1, 1)
(
    IDLE,
    REWARD,
    SET_REWARD,
    END,
    INTERRUPT,
    DECIDE,
    ACT,
    DESPAWN,
    SPAWN,
    DISABLE,
    ENABLE,
    WIN,
    DRAW,
    STOP_ALL,
    GROUP_REWARD,
    GROUP_SET,
    GROUP_END,
    GROUP_INTERRUPT,
    SWAP,
) = range(19)
# What the next Stage copies in `initialize`. One compiled world then serves every script.
# A change to a plain dict would count as a changed constant, and have the world translated anew.
NEXT = UserDict()


class Always:
    """A policy with one answer, which notes the slots of the endings that it is told of."""

    def __init__(self, choice):
        self.choice = choice
        self.ended = []

    def act(self, step):
        self.ended += step.endings.slot.tolist()
        return Actions(np.zeros((len(step.decisions), 0)), np.full((len(step.decisions), 1), self.choice))


class Puppet(Agent):
    discrete_branches = (1000,)
    initialized: int
    begun: int
    acted: int
    received: int
    mark: float = 0.5

    def initialize(self):
        self.initialized += 1

    def on_episode_begin(self):
        self.begun += 1

    def collect_observations(self, sensor):
        sensor.add(self.arena.clock, self.step_count, self.begun, self.acted, self.initialized, self.mark)

    def on_action_received(self, action):
        self.acted += 1
        self.received = action.discrete[0]
        action.discrete[0] = 999  # which must reach neither a repeat nor `last_action`
        self.add_reward(self.arena.wage)

    def heuristic(self, action):
        action.discrete[0] = self.arena.clock + 1


class Stage(Arena):
    """After each tick's actions, it does to each slot what the script says."""

    puppets = Agents(Puppet, 2, capacity=SLOTS, team=TEAMS, group=True)
    script = np.zeros((TICKS, SLOTS, 3), int)
    wage: float = parameter(0.0)
    clock: int
    resets: int

    def initialize(self):
        self.script = 0
        for (tick, slot), commands in NEXT.get("script", {}).items():
            self.script[tick - 1, slot, : len(commands)] = commands
        self.max_step = NEXT.get("arena_limit", 0)
        for slot in range(SLOTS):
            self.puppets[slot].decision_period = NEXT.get("periods", (1, 1, 1))[slot]
            self.puppets[slot].max_step = NEXT.get("limit", 0)

    def on_episode_begin(self):
        self.resets += 1

    def on_tick(self):
        if self.clock < TICKS:
            for slot in range(SLOTS):
                for command in self.script[self.clock, slot]:
                    self.carry_out(command, self.puppets[slot])
        elif self.clock % 8 == 0:
            self.interrupt_episode()  # so that somebody is always there to decide
            self.puppets[0].decision_period = 1
        self.clock += 1

    def carry_out(self, command, puppet):
        if command == REWARD:
            puppet.add_reward(0.5)
        elif command == SET_REWARD:
            puppet.set_reward(1.0)
        elif command == END:
            puppet.end_episode()
        elif command == INTERRUPT:
            puppet.interrupt_episode()
        elif command == DECIDE:
            puppet.request_decision()
        elif command == ACT:
            puppet.request_action()
        elif command == DESPAWN:
            puppet.despawn()
        elif command == SPAWN and not self.puppets.full:
            self.puppets.spawn().mark += 1
        elif command == DISABLE:
            puppet.disable()
        elif command == ENABLE:
            puppet.enable()
        elif command == WIN:
            self.end_episode(winner=puppet.team)
        elif command == DRAW:
            self.end_episode()
        elif command == STOP_ALL:
            self.interrupt_episode()
        elif command == GROUP_REWARD:
            puppet.group.add_reward(0.25)
        elif command == GROUP_SET:
            self.groups[puppet.team].set_reward(2.0)
        elif command == GROUP_END:
            puppet.group.end_episode()
        elif command == GROUP_INTERRUPT:
            puppet.group.interrupt_episode()
        elif command == SWAP and puppet.enabled:
            puppet.set_model("Puppet", Always(500 + self.clock))


def stage(**plan):
    NEXT.clear()
    NEXT.update(plan)
    return Stage
