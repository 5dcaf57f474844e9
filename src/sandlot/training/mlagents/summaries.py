"""A behaviour's summaries: a line on the console, and TensorBoard events under ML-Agents' tags."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from sandlot.bridges.unity.side_channels import MOST_RECENT, SUM
from sandlot.core.returns import Episodes
from sandlot.core.specs import BehaviorSpec
from sandlot.core.statistics import Summary
from sandlot.training.logs import append_events, new_event_file, opening_events, scalars
from sandlot.training.mlagents.trainers import Trainer
from sandlot.training.mlagents.translation import ACTION_SCALE

REWARD, GROUP_REWARD = "Environment/Cumulative Reward", "Environment/Group Cumulative Reward"

_COMMON = {"entropy": "Policy/Entropy", "lr": "Policy/Learning Rate", "value_loss": "Losses/Value Loss"}
_PPO = {
    "value": "Policy/Extrinsic Value Estimate",
    "clip_range": "Policy/Epsilon",
    "entropy_weight": "Policy/Beta",
}
_SAC = {
    "value": "Policy/Extrinsic Value",
    "continuous_weight": "Policy/Continuous Entropy Coeff",
    "discrete_weight": "Policy/Discrete Entropy Coeff",
}


class Period:
    """What a behaviour has done between two summaries."""

    def __init__(self) -> None:
        self.episodes: list[Episodes] = []
        self.statistics: dict[str, Summary] = {}
        self.losses: dict[str, float] = {}
        """Those of the latest update, if there has been one."""

    def column(self, name: str) -> np.ndarray:
        return np.concatenate([np.zeros(0), *(getattr(each, name) for each in self.episodes)])

    @property
    def reward(self) -> float | None:
        return float(self.column("returns").mean()) if self.episodes else None

    def line(self, name: str, step: int, seconds: float, grouped: bool, training: bool) -> str:
        parts = [name, f"Step: {step}", f"Time Elapsed: {seconds:.3f} s"]
        if not self.episodes:
            parts.append("No episode was completed since last summary")
        else:
            parts.append(f"Mean Reward: {self.reward:.3f}")
            parts.append(
                f"Mean Group Reward: {self.column('group_returns').mean():.3f}"
                if grouped
                else f"Std of Reward: {self.column('returns').std():.3f}"
            )
        return f"{'. '.join(parts)}. {'Training' if training else 'Not Training'}."


class Events:
    """One behaviour's event file. TensorBoard forgets what earlier ones have from `step` on."""

    def __init__(self, folder: Path, step: int, trainer: Trainer, spec: BehaviorSpec, text: str) -> None:
        self._file, self._trainer, self._spec = new_event_file(folder), trainer, spec
        self.gauges: dict[str, dict[str, float]] = {}
        """By tag, the last value and the extremes."""
        indented = "".join(f"    {line}\n" for line in text.splitlines())  # which Markdown leaves as it is
        note = {
            "tag": "Hyperparameters",
            "metadata": {"plugin_data": {"plugin_name": "text"}},
            "tensor": {"dtype": "DT_STRING", "string_val": [indented.encode()]},
        }
        append_events(self._file, [*opening_events(step), {"step": step, "summary": {"value": [note]}}])

    def write(self, step: int, period: Period, grouped: bool, others: Mapping[str, float]) -> None:
        numbers = {**others, **self._of_update(period.losses), "Is Training": 1.0}
        shapes = []
        if period.episodes:
            returns, groups = period.column("returns"), period.column("group_returns")
            signal = self._trainer.reward_signals.extrinsic
            numbers[REWARD] = returns.mean()
            numbers["Policy/Extrinsic Reward"] = (returns + groups).mean() * (
                signal.strength if signal else 0
            )
            numbers["Environment/Episode Length"] = period.column("lengths").mean()
            numbers |= {GROUP_REWARD: groups.mean()} if grouped else {}
            shapes.append({"tag": f"{REWARD}_hist", "histo": _histogram(returns)})
        values = scalars(numbers)
        for each in values:
            value = each["simple_value"]
            old = self.gauges.get(each["tag"], {"min": value, "max": value, "count": 0})
            extremes = {"min": min(old["min"], value), "max": max(old["max"], value)}
            self.gauges[each["tag"]] = {"value": value, **extremes, "count": old["count"] + 1}
        append_events(self._file, [{"step": step, "summary": {"value": values + shapes}}])

    def _of_update(self, losses: Mapping[str, float]) -> dict[str, float]:
        if not losses:
            return {}
        sac = self._trainer.trainer_type == "sac"
        numbers = {tag: losses[name] for name, tag in (_COMMON | (_SAC if sac else _PPO)).items()}
        numbers["Losses/Policy Loss"] = losses["policy_loss"] if sac else abs(losses["policy_loss"])
        if not self._spec.branches:  # ML-Agents gives that of one action, before it is scaled down
            unscaled = 0 if sac else math.log(ACTION_SCALE)
            numbers["Policy/Entropy"] = losses["entropy"] / max(1, self._spec.continuous_size) + unscaled
        return numbers


def next_multiple(steps: int, interval: int) -> int:
    return steps - steps % interval + interval


def summed_up(statistics: Mapping[str, Summary], modes: Mapping[str, int]) -> dict[str, float]:
    """Return the player's statistics, each as it has asked."""
    parts = {MOST_RECENT: "last", SUM: "total"}
    return {name: getattr(each, parts.get(modes.get(name, 0), "mean")) for name, each in statistics.items()}


def _histogram(values: np.ndarray) -> dict[str, Any]:
    low, high = values.min(), values.max()
    # Returns that all but agree would leave no room between the edges.
    edges = np.unique(np.linspace(low, high, 31))
    counts = np.bincount(np.searchsorted(edges, values), minlength=len(edges))
    sums = {"num": len(values), "sum": values.sum(), "sum_squares": np.square(values).sum()}
    return {"min": low, "max": high, **sums, "bucket_limit": edges.tolist(), "bucket": counts.tolist()}
