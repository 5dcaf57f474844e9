"""The tick. This one source runs as Python, or is compiled together with the user's hooks.

Each phase ends for all agents of an arena before the next begins. Policies decide (phase 5)
between `open_tick` and `close_tick`.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from sandlot.core.errors import WorldError
from sandlot.simulation.state import ABANDONED, ACT, DECIDE, INTERRUPTED, NO_WINNER, NOTHING

if TYPE_CHECKING:
    from sandlot.simulation.agent import Agent
    from sandlot.simulation.arena import Arena
    from sandlot.simulation.copies import Copies
    from sandlot.simulation.outbox import Outbox

ADVANCE, OPEN, CLOSE, SETTLE, RESET, HEURISTICS = range(6)
MAX_IDLE_TICKS = 100_000


def run(copies: Copies, command: int) -> None:
    """Carry out a command in every arena."""
    for arena in copies.arenas:
        match = arena._match
        if command == ADVANCE:
            # Arenas tick on separately, which keeps batches full. An ending stops one too,
            # so that no slot ends twice in a batch.
            while True:
                ended = match.mid_tick and close_tick(arena)
                if open_tick(arena):
                    match.idle = 0
                    break
                match.idle += 1
                if match.idle >= MAX_IDLE_TICKS:
                    raise WorldError(
                        f"Nobody in {copies.name} has asked for a decision in {MAX_IDLE_TICKS:,} ticks. Give an "
                        "agent a decision_period, call request_decision(), or end the episode when all are gone."
                    )
                if ended:
                    break
        elif command == OPEN:
            open_tick(arena)
        elif command == CLOSE:
            close_tick(arena)
        elif command == HEURISTICS:
            run_heuristics(arena)
        elif match.started and (match.asked or command == RESET):
            if command == RESET:
                arena._end(ABANDONED)
            end_episodes(arena)


def open_tick(arena: Arena) -> bool:
    """Phases 1 to 4: start if need be, take requests, count, observe. Return whether anybody decides."""
    match = arena._match
    if not match.started:
        match.started = True
        arena.on_episode_begin()
        begin_episodes(arena)
    match.mid_tick = True
    match.ticks += 1

    deciding = False
    for agent in arena._everyone:
        life = agent._life
        if life.playing:
            task = life.request
            period = agent.decision_period
            if period:
                if life.steps % period == 0:
                    task = DECIDE
                elif task == NOTHING and agent.repeat_actions:
                    task = ACT
            life.task = task if life.enabled else NOTHING
            life.request = NOTHING
            life.newborn = False
            life.steps += 1

    for agent in arena._everyone:
        life = agent._life
        if life.task == DECIDE:
            report(agent, life.decisions, life.steps - 1)
            deciding = True
    return deciding


def run_heuristics(arena: Arena) -> None:
    """Phase 5, for the behaviours that no policy drives."""
    for agent in arena._everyone:
        life = agent._life
        if life.task == DECIDE and life.decisions.by_heuristic:
            life.action._zero()
            agent.heuristic(life.action)


def close_tick(arena: Arena) -> bool:
    """Phases 6 and 7: act, move the world on, end episodes. Return whether any ended."""
    for agent in arena._everyone:
        life = agent._life
        if life.task != NOTHING:
            life.task = NOTHING
            agent.on_action_received(life.action)
        if 0 < agent.max_step <= life.steps:
            life.end(INTERRUPTED)
    arena.on_tick()

    match = arena._match
    match.mid_tick = False
    if 0 < arena.max_step <= match.ticks:
        arena._end(INTERRUPTED)
    return match.asked and end_episodes(arena)


def end_episodes(arena: Arena) -> bool:
    """Phase 7: all final observations, then the arena's reset if it ended, then the new episodes."""
    match = arena._match
    for_all, winner = match.ending, match.winner
    match.ending, match.winner, match.asked = NOTHING, NO_WINNER, False

    ended = False
    for agent in arena._everyone:
        life = agent._life
        ending = life.ending if life.ending == ABANDONED else max(life.ending, for_all)
        if life.playing and ending != NOTHING:
            report(agent, life.endings, life.steps)
            life.endings.kinds.append(ending)
            life.endings.outcomes.append(outcome(for_all, winner, agent.team))
            life.episodes += int(ending != ABANDONED)
            life.closed = ended = True

    # Only now, so that every final observation sees the same state.
    for agent in arena._everyone:
        life = agent._life
        if life.closed:
            life.closed = life.playing = False
            life.clear()
            if life.dying:
                life.free_slot()

    if for_all != NOTHING:
        match.ticks = 0
    if match.population_changed:
        repopulate(arena, for_all != NOTHING)
    if for_all != NOTHING:
        arena.on_episode_begin()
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
                agent._enter()
    if restore:
        for group in arena._all_groups:
            group._restore()


def begin_episodes(arena: Arena) -> None:
    for agent in arena._everyone:
        agent._begin_if_started()


def report(agent: Agent, outbox: Outbox, now: int) -> None:
    """Send an agent's observation, mask and pending reward."""
    life = agent._life
    before = len(outbox.obs)
    agent.collect_observations(outbox.sensor)
    size = len(outbox.obs) - before
    if size != outbox.width.size:
        if outbox.width.size >= 0:
            raise WorldError(
                f"{agent._describe()} observed {size} values where {outbox.width.size} are expected. "
                "collect_observations must add the same number every time."
            )
        outbox.width.size = size
    if outbox.masked:
        allowed = life.action._mask._allowed
        allowed[:] = True
        agent.collect_action_masks(life.action._mask)
        for flag in allowed:
            outbox.masks.append(int(flag))
    outbox.slots.append(life.slot)
    outbox.rewards.append(life.reward)
    outbox.elapsed.append(now - life.reported_at)
    life.reward = 0.0
    life.reported_at = now
