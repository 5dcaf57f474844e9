"""Turns what a user gives as a model into something that acts."""

from __future__ import annotations

import logging
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import sandlot
from sandlot.core.environment import Actor
from sandlot.core.errors import SettingsError, SpaceError
from sandlot.core.specs import BehaviorSpec, misfit

logger = logging.getLogger("sandlot")
HEURISTIC = "heuristic"


class NoPolicyError(SettingsError):
    """A run holds no policy for a behaviour. It may have had it `played_by` "heuristic" or an "actor"."""

    def __init__(self, message: str, played_by: str | None = None) -> None:
        super().__init__(message)
        self.played_by = played_by


def is_heuristic(value: Any) -> bool:
    return isinstance(value, str) and value == HEURISTIC


def is_exported(policy: Any) -> bool:
    return hasattr(policy, "for_agents_of")


def as_policy(model: Any, behavior: str, device: str | None = None) -> Actor | None:
    """A path is loaded, onto `device`: an ONNX file, a run's policy for this behaviour, or its only one."""
    if isinstance(model, str | os.PathLike) and names_onnx(model):
        model = sandlot.Policy(model)
    if isinstance(model, str | os.PathLike):
        try:
            return sandlot.load(model, behavior, device=device)
        except NoPolicyError as error:
            if not error.played_by:  # or else the only policy is known to be another behaviour's
                with suppress(NoPolicyError):
                    return sandlot.load(model, device=device)
            raise
    if model is not None and (isinstance(model, type) or not hasattr(model, "act")):
        raise SettingsError(
            f"The policy for {behavior} is {model!r}. Pass a run's path, or what `sandlot.load` returns, "
            "or an .onnx file."
        )
    on = getattr(getattr(model, "device", None), "platform", device)
    if device not in (None, on):
        raise SettingsError(
            f"The policy for {behavior} is loaded on the {on}. To use {device!r}, pass its path."
        )
    return model


def names_onnx(path: str | os.PathLike[str]) -> bool:
    return Path(path).suffix.lower() == ".onnx" and not Path(path).is_dir()


def fitted(policy: Any, behavior: str, spec: BehaviorSpec) -> Any:
    """Return an exported policy as it plays agents of these spaces, or refuse it. Others pass through."""
    if not is_exported(policy):
        return policy
    try:
        return policy.for_agents_of(spec)
    except SpaceError as error:
        raise SettingsError(f"{policy.path} does not fit {behavior}: {error}") from None


def own_actor(policy: Any) -> Actor:
    """Return what plays one behaviour of one environment. A policy with memory needs an actor for each."""
    return policy.actor() if getattr(policy, "memory_size", 0) else policy


def check_policy(policy: Actor, behavior: str, spec: BehaviorSpec) -> None:
    """Refuse a policy that was made for other spaces, and report one trained at another pace."""
    trained = getattr(fitted(policy, behavior, spec), "spec", spec)
    if difference := unfit(trained, spec):
        raise SettingsError(
            f"The policy does not fit {behavior}: {difference} Undo the change, or train again."
        )
    if trained.decision_period != spec.decision_period:
        logger.warning(
            "%s has decision_period %d, but its policy was trained with %d. (0 is on request, or mixed.)",
            *(behavior, spec.decision_period, trained.decision_period),
        )


def unfit(trained: BehaviorSpec, spec: BehaviorSpec) -> str | None:
    """Say why a policy cannot play. Arrays of equal sizes may still differ in bounds, starts or content."""
    if difference := misfit(trained, spec):
        return difference
    if trained.observations != spec.observations:
        return f"it was made to observe {trained.observations}, but the agent has {spec.observations}."
    if trained.action_space != spec.action_space:
        return f"it was made for the actions {trained.action_space}, but the agent has {spec.action_space}."
    return None
