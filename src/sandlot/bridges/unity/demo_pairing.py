"""Finds which observation each action in a `.demo` file answered. No field of the file says.

Unity's recorder stores with each observation the action that led to it. The oldest files, and those that
scripts write, store the action that answered it.
"""

import logging
from dataclasses import dataclass

import numpy as np

from sandlot.bridges.unity.demo_file import DemoFile

log = logging.getLogger("sandlot")


@dataclass(frozen=True)
class Stored:
    """The records, with those of each episode together."""

    ids: np.ndarray  # [N] int
    actions: np.ndarray  # [N, continuous + branches]
    present: np.ndarray  # [N] bool: whether it has an action
    done: np.ndarray  # [N] bool
    first: np.ndarray  # [N] bool: whether it begins an episode


def episode_numbers(ids: np.ndarray, done: np.ndarray) -> np.ndarray:
    """Follow each id to its ending. That serves ids that last, ids that change, and agents that alternate."""
    numbers, running, count = [], {}, 0
    for agent, ends in zip(ids.tolist(), done.tolist(), strict=True):
        if agent not in running:
            running[agent], count = count, count + 1
        numbers.append(running.pop(agent) if ends else running[agent])
    return np.array(numbers)


def answers(file: DemoFile, stored: Stored) -> tuple[np.ndarray, np.ndarray]:
    """Return the action that answered each record, and whether there is one."""
    old = not file.brain.HasField("action_spec")
    if _holds_previous_actions(file, stored):
        real = stored.present & ~stored.first
        if old:
            real[2:] &= ~_lost(stored)
            if _endings_repeat(stored):
                real &= ~stored.done
        return np.roll(stored.actions, -1, axis=0), np.roll(real, -1)
    # In the oldest files an ending already shows the next episode's start, and its action answers that.
    return stored.actions, stored.present & (~stored.done | old)


def _lost(stored: Stored) -> np.ndarray:
    """For each record from the third on: whether its zeros only stand in for an action.

    The recorder of 2020, which gave each episode a new id, lost the action of an episode with one decision.
    """
    renamed = stored.done[:-2] & (stored.ids[:-2] != stored.ids[1:-1])
    return renamed & stored.done[2:] & ~stored.actions[2:].any(axis=1)


def _endings_repeat(stored: Stored) -> bool:
    """Early 1.x packages, whose ids last, store at each ending the action of the record before it again."""
    ends = np.flatnonzero(stored.done & ~stored.first)
    lasting = (stored.ids[1:] == stored.ids[:-1])[stored.done[:-1]].any()
    return bool(lasting and (stored.actions[ends] == stored.actions[ends - 1]).all())


def _holds_previous_actions(file: DemoFile, stored: Stored) -> bool:
    # Only the recorder leaves a header with no count, when killed, or a copy of the header, when closed.
    if file.has_trailer or not file.header.steps:
        return True
    # It always has an action to store. The oldest files lack the last one.
    if not stored.present.all():
        return False
    # It begins each later episode with zeros, or with the action left over from before.
    rows = np.flatnonzero(stored.first[1:] & stored.done[:-1]) + 1
    openings = stored.actions[rows]
    if (openings.any(axis=1) & (openings != stored.actions[rows - 1]).any(axis=1)).any():
        return False
    log.warning(
        f"{file.path} lacks the ending that Unity's recorder writes, so it may come from a script. Reading "
        "it as the recorder's, in which each record holds the action that answered the record before."
    )
    return True
