"""The tick. This one source runs as Python, or is compiled together with the user's hooks.

Each phase ends for all agents of an arena before the next begins. Policies decide (phase 5)
between `open_tick` and `close_tick`.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from sandlot.core.errors import WorldError
from sandlot.simulation.agent import begin_episode, describe, enter
from sandlot.simulation.state import (
    ABANDONED,
    ACT,
    DECIDE,
    INTERRUPTED,
    NO_WINNER,
    NOTHING,
)

if TYPE_CHECKING:
    from sandlot.simulation.agent import Agent
    from sandlot.simulation.arena import Arena
    from sandlot.simulation.copies import Copies
    from sandlot.simulation.outbox import Outbox, Width
    from sandlot.simulation.state import Life

# The first three tick on until somebody decides: in all arenas, in the chosen ones, and in those from anew.
ADVANCE, ADVANCE_CHOSEN, RESTART_CHOSEN, OPEN, CLOSE, SETTLE, RESET, HEURISTICS = range(8)
MAX_IDLE_TICKS = 100_000


def run(copies: Copies, command: int) -> None:
    """Carry out a command in every arena."""
    if command <= RESTART_CHOSEN:
        for arena in copies.arenas:
            if command and not copies.chosen[arena._match.copy]:
                continue
            ended = arena._match.started and (
                abandon(arena) if command == RESTART_CHOSEN else close_tick(arena)
            )
            if not open_tick(arena):
                tick_on(arena, ended, copies)
        return
    for arena in copies.arenas:
        match = arena._match
        if command == OPEN:
            match.asked, match.held = match.asked or match.held, False
            open_tick(arena)
        elif command == HEURISTICS:
            run_heuristics(arena)
        elif command == CLOSE or (match.started and (match.asked or command == RESET)):
            if command == RESET:
                abandon(arena)
            elif command == CLOSE:
                close_tick(arena)
            else:
                end_episodes(arena)
            # What `on_episode_begin` has just asked for waits a tick, unlike what the game asks for.
            match.held, match.asked = match.asked, False


def tick_on(arena: Arena, ended: bool, copies: Copies) -> None:
    """Run one arena until somebody decides, which keeps batches full.

    An ending stops it too, so that no slot ends twice in a batch.
    """
    match = arena._match
    while True:
        # Idle ticks add up only while each follows the last.
        match.idle = match.idle + 1 if match.idle_at == match.clock - 1 else 1
        match.idle_at = match.clock
        if match.idle >= MAX_IDLE_TICKS:
            raise WorldError(
                f"Nobody in {copies.name} has asked for a decision in {MAX_IDLE_TICKS:,} ticks. Give an "
                "agent a decision_period, call request_decision(), or end the episode when all are gone."
            )
        if ended:
            return
        ended = close_tick(arena)
        if open_tick(arena):
            return


def open_tick(arena: Arena) -> bool:
    """Phases 1 to 4: start if need be, take requests, count, observe. Return whether anybody decides."""
    match = arena._match
    if not match.started:
        match.started = True
        begin_match(arena)
        begin_episodes(arena)
    match.clock += 1

    for agent in arena._everyone:
        life = agent._life
        if life.enabled:
            period = agent.decision_period
            if period == 1 or (period > 1 and life.steps % period == 0):
                life.task = DECIDE
            else:
                life.task = max(life.request, ACT if period and agent.repeat_actions else NOTHING)
            life.request = NOTHING
            life.steps += 1

    deciding = False
    for agent in arena._everyone:
        life = agent._life
        if life.task == DECIDE:
            report(agent, life, life.decisions, life.steps - 1)
            deciding = True
    return deciding


def run_heuristics(arena: Arena) -> None:
    """Phase 5, for the behaviours that no policy drives."""
    for agent in arena._everyone:
        life = agent._life
        if life.task == DECIDE and life.decisions.by_heuristic[life.slot]:
            life.given._zero()
            agent.heuristic(life.given)


def close_tick(arena: Arena) -> bool:
    """Phases 6 and 7: act, move the world on, end episodes. Return whether any ended."""
    for agent in arena._everyone:
        life = agent._life
        if life.task:
            if life.task == ACT:
                life.given._copy(life.action)
            agent.on_action_received(life.given)
        if life.steps >= agent.max_step > 0:
            arena._match.asked = True
    arena.on_tick()
    match = arena._match
    match.acted_at = match.clock
    if arena.max_step and match.clock - match.began_at >= arena.max_step:
        match.end(INTERRUPTED)
    return match.asked and end_episodes(arena)


def abandon(arena: Arena) -> bool:
    """A forced reset."""
    arena._match.end(ABANDONED)
    return end_episodes(arena)


def end_episodes(arena: Arena) -> bool:
    """Phase 7: all final observations, then the arena's reset if it ended, then the new episodes."""
    match = arena._match
    for_all, winner = match.ending, match.winner
    match.ending, match.winner, match.asked = NOTHING, NO_WINNER, False
    match.closing = True
    match.closings += 1

    ended = False
    for agent in arena._everyone:
        life = agent._life
        ending = life.ending
        if ending != ABANDONED or (life.enabled and not life.returning):  # one who has left misses the rest
            ending = max(ending, for_all, INTERRUPTED if life.steps >= agent.max_step > 0 else NOTHING)
        if life.playing and ending != NOTHING:
            report(agent, life, life.endings, life.steps)
            life.endings.kinds.append(ending)
            life.endings.outcomes.append(outcome(for_all, winner, agent.team))
            life.episodes += int(ending != ABANDONED)
            life.closed = ended = True
    match.closing = False

    # Only now, so that every final observation sees the same state.
    for agent in arena._everyone:
        life = agent._life
        if life.closed:
            life.closed = life.playing = False
            life.clear()
            if life.dying:
                life.free_slot()

    if for_all != NOTHING:
        match.began_at = match.clock
        match.resets = match.resets or for_all > ABANDONED
    if match.population_changed:
        repopulate(arena, for_all != NOTHING)
    if for_all != NOTHING:
        begin_match(arena)
    begin_episodes(arena)
    return ended


def outcome(ending: int, winner: int, team: int) -> float:
    if ending <= ABANDONED:
        return math.nan
    if winner == NO_WINNER:
        return 0.5
    return 1.0 if team == winner else 0.0


def repopulate(arena: Arena, restore: bool) -> None:
    """Bring back those who were enabled again, and with `restore` the starting counts."""
    for agent in arena._everyone:
        if agent._life.returning and not agent._life.playing:
            agent._life.returning = False
            if agent._life.enabled:
                enter(agent)
    if restore:
        for agents in arena._all_agents:
            agents._restore()


def begin_match(arena: Arena) -> None:
    arena._parameters.assign(arena)
    arena.on_episode_begin()
    for agent in arena._everyone:  # it may have spawned some before it set its clock
        agent._life.reported_time = arena.time


def begin_episodes(arena: Arena) -> None:
    for agent in arena._everyone:
        begin_episode(agent)


def report(agent: Agent, life: Life, outbox: Outbox, now: int) -> None:
    """Send an agent's observation, mask and pending reward."""
    before = len(outbox.obs)
    plain = outbox.plain
    if not plain:
        agent._rig.update_sensors(agent)
    agent.collect_observations(outbox.sensor)
    if len(outbox.obs) - before != outbox.width.size:
        settle_width(agent, outbox.width, len(outbox.obs) - before)
    if not plain:
        agent._rig.send_sensors(agent, outbox)
    if outbox.masked:
        allowed = life.action._mask._allowed
        allowed[:] = True
        agent.collect_action_masks(life.action._mask)
        for flag in allowed:
            outbox.masks.append(flag)
    outbox.slots.append(life.slot)
    outbox.rewards.append(life.reward)
    outbox.elapsed.append(now - life.reported_at)
    life.reward = 0.0
    life.reported_at = now
    if not plain:
        time = agent.arena.time
        outbox.durations.append(time - life.reported_time)
        outbox.group_rewards.append(life.group_reward)
        life.reported_time, life.group_reward = time, 0.0


def settle_width(agent: Agent, width: Width, size: int) -> None:
    if width.size >= 0:
        raise WorldError(
            f"{describe(agent)} observed {size} values where {width.size} are expected. "
            "collect_observations must add the same number every time."
        )
    width.size = size
