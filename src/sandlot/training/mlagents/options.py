"""A whole trainer file, with the flags laid over it."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from sandlot.bridges.unity.source import MOST_PLAYERS
from sandlot.core.errors import Key, SettingsError, suggest
from sandlot.core.settings import Count, Number, Whole
from sandlot.training.mlagents.parameters import Parameter
from sandlot.training.mlagents.trainers import Natural, Positive, Section, Text, Trainer

Limit = Annotated[Whole, Field(ge=-1)]
"""-1 is none."""


class CheckpointKeys(Section):
    run_id: Text = "ppo"
    initialize_from: Text | None = None
    load_model: bool = False
    resume: bool = False
    force: bool = False
    train_model: bool = False
    inference: bool = False
    results_dir: Text = "results"

    @property
    def folder(self) -> Path:
        return Path(self.results_dir, self.run_id).expanduser()

    @property
    def donor(self) -> Path | None:
        return Path(self.results_dir, self.initialize_from).expanduser() if self.initialize_from else None


class EnvironmentKeys(Section):
    env_path: Text | None = None
    env_args: list[Annotated[str, Field(coerce_numbers_to_str=True)]] | None = None
    base_port: Annotated[Natural, Field(lt=2**16)] = 5005
    num_envs: Annotated[Count, Field(le=MOST_PLAYERS)] = 1
    num_areas: Count = 1
    timeout_wait: Positive = 60
    seed: Limit = -1
    max_lifetime_restarts: Limit = 10
    restarts_rate_limit_n: Limit = 1
    restarts_rate_limit_period_s: Positive = 60

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.num_envs > 1 and self.env_path is None:
            raise SettingsError("There is only one editor. For more, name a build with --env.", ("num_envs",))
        return self


class EngineKeys(Section):
    width: Count = 84
    height: Count = 84
    quality_level: Limit = 5
    time_scale: Annotated[Number, Field(gt=0)] = 20.0
    target_frame_rate: Limit = -1
    capture_frame_rate: Limit = 60
    no_graphics: bool = False
    no_graphics_monitor: bool = False


class TorchKeys(Section):
    device: Text | None = None


class Options(Section):
    default_settings: Trainer | None = None
    behaviors: dict[str, Trainer] = Field(default_factory=dict)
    env_settings: EnvironmentKeys = Field(default_factory=EnvironmentKeys)
    engine_settings: EngineKeys = Field(default_factory=EngineKeys)
    environment_parameters: dict[str, Parameter] = Field(default_factory=dict)
    checkpoint_settings: CheckpointKeys = Field(default_factory=CheckpointKeys)
    torch_settings: TorchKeys = Field(default_factory=TorchKeys)
    debug: bool = False

    def trainer_for(self, behavior: str) -> Trainer:
        if trainer := self.behaviors.get(behavior, self.default_settings):
            return trainer
        raise SettingsError(self.lacking(behavior))

    def lacking(self, behavior: str) -> str:
        """Say that a behaviour has no trainer."""
        return (
            f"The player has the behaviour {behavior!r:.100}, which the trainer file does not name. "
            f"{suggest(behavior, self.behaviors)} Add it under behaviors, or give default_settings."
        )

    def trainers(self) -> Iterator[tuple[Key, Trainer]]:
        """Yield each trainer with its place in the file."""
        if self.default_settings:
            yield ("default_settings",), self.default_settings
        for name, trainer in self.behaviors.items():
            yield ("behaviors", name), trainer

    def written_out(self) -> dict[str, Any]:
        """Return every key as a file would give it."""
        return self.model_dump() | {
            "default_settings": self.default_settings and self.default_settings.written_out(),
            "behaviors": {name: trainer.written_out() for name, trainer in self.behaviors.items()},
            "environment_parameters": self.model_dump()["environment_parameters"] or None,
        }
