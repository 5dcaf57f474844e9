"""The algorithms that a name in settings or a checkpoint can stand for."""

from collections.abc import Mapping
from typing import Any

from sandlot.core.errors import SettingsError, suggest
from sandlot.learning.algorithm import Algorithm
from sandlot.learning.ppo import PPO

ALGORITHMS: dict[str, type[Algorithm]] = {"ppo": PPO}


def algorithm_from(data: Mapping[str, Any]) -> Algorithm:
    """Build the algorithm that `data["name"]` names, PPO by default, with the rest as its settings."""
    name = str(data.get("name", "ppo"))
    if name not in ALGORITHMS:
        raise SettingsError(f"There is no algorithm {name!r}. {suggest(name, ALGORITHMS)}")
    return ALGORITHMS[name](**data)
