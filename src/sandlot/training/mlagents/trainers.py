"""What a trainer file says about one behaviour, with ML-Agents' names and defaults."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, SerializeAsAny, ValidationInfo, field_validator, model_validator

from sandlot.core.errors import SettingsError
from sandlot.core.settings import Count, Number, Settings, Share, Whole
from sandlot.training.settings import Amount

Positive = Annotated[Number, Field(gt=0)]
Size = Annotated[Number, Field(ge=0)]
Natural = Annotated[Whole, Field(ge=0)]
Text = Annotated[str, Field(coerce_numbers_to_str=True, min_length=1)]
Curve = Literal["linear", "constant"]


class Section(Settings):
    """A heading with nothing under it stands for the defaults, unless its absence means something else."""

    @field_validator("*", mode="before")
    @classmethod
    def _empty_heading(cls, value: Any, info: ValidationInfo) -> Any:
        has_defaults = cls.model_fields[str(info.field_name)].default_factory is not None
        return {} if value is None and has_defaults else value


class OnPolicyKeys(Section):
    batch_size: Count = 1024
    buffer_size: Count = 10_240
    learning_rate: Size = 3e-4
    beta: Size = 5e-3
    epsilon: Positive = 0.2
    lambd: Share = 0.95
    num_epoch: Count = 3
    shared_critic: bool = False
    learning_rate_schedule: Curve = "linear"
    beta_schedule: Curve = "linear"
    epsilon_schedule: Curve = "linear"

    @model_validator(mode="before")
    @classmethod
    def _follow_the_rate(cls, given: Any) -> Any:
        if not (isinstance(given, Mapping) and "learning_rate_schedule" in given):
            return given
        return dict.fromkeys(("beta_schedule", "epsilon_schedule"), given["learning_rate_schedule"]) | {
            **given
        }


class OffPolicyKeys(Section):
    batch_size: Count = 128
    buffer_size: Count = 50_000
    learning_rate: Size = 3e-4
    learning_rate_schedule: Curve = "constant"
    buffer_init_steps: Natural = 0
    tau: Annotated[Share, Field(gt=0)] = 0.005
    steps_per_update: Annotated[Number, Field(ge=0.01)] = 1.0
    save_replay_buffer: bool = False
    init_entcoef: Positive = 1.0
    reward_signal_steps_per_update: Positive = Field(
        default_factory=lambda keys: keys.get("steps_per_update")
    )


HYPERPARAMETERS: dict[str, type[OnPolicyKeys | OffPolicyKeys]] = {
    "ppo": OnPolicyKeys,
    "poca": OnPolicyKeys,
    "sac": OffPolicyKeys,
}


class Memory(Section):
    sequence_length: Count = 64
    memory_size: Annotated[Count, Field(multiple_of=2, le=2**15)] = 128


class Network(Section):
    normalize: bool = False
    hidden_units: Annotated[Count, Field(le=2**14)] = 128
    num_layers: Annotated[Natural, Field(le=100)] = 2
    vis_encode_type: Literal["simple", "nature_cnn", "resnet", "match3", "fully_connected"] = "simple"
    memory: Memory | None = None
    goal_conditioning_type: Literal["hyper", "none"] = "hyper"
    deterministic: bool = False


class Signal(Section):
    gamma: Share = 0.99
    strength: Number = 1.0
    network_settings: Network = Field(default_factory=Network)


class Curiosity(Signal):
    learning_rate: Size = 3e-4
    encoding_size: Count | None = None


class Distillation(Curiosity):
    learning_rate: Size = 1e-4


class Gail(Curiosity):
    use_actions: bool = False
    use_vail: bool = False
    demo_path: Text


class Signals(Settings):
    extrinsic: Signal | None = None
    curiosity: Curiosity | None = None
    rnd: Distillation | None = None
    gail: Gail | None = None

    @field_validator("*", mode="before")
    @classmethod
    def _named_is_wanted(cls, value: Any) -> Any:
        return {} if value is None else value


class SelfPlay(Section):
    save_steps: Count = 20_000
    team_change: Count = Field(default_factory=lambda keys: 5 * keys.get("save_steps", 0))
    swap_steps: Count = 2000
    window: Count = 10
    play_against_latest_model_ratio: Share = 0.5
    initial_elo: Number = 1200.0


class Cloning(Section):
    demo_path: Text
    steps: Natural = 0
    strength: Size = 1.0
    samples_per_update: Natural = 0
    num_epoch: Count | None = None
    batch_size: Count | None = None


class Trainer(Section):
    trainer_type: Literal["ppo", "sac", "poca"] = "ppo"
    hyperparameters: SerializeAsAny[Any] = Field(default_factory=dict, validate_default=True)
    """`OnPolicyKeys` or `OffPolicyKeys`, by `trainer_type`."""
    network_settings: Network = Field(default_factory=Network)
    reward_signals: Signals = Signals(extrinsic=Signal())
    init_path: Text | None = None
    keep_checkpoints: Whole = 5
    checkpoint_interval: Amount = 500_000
    even_checkpoints: bool = False
    max_steps: Amount = 500_000
    time_horizon: Count = 64
    summary_freq: Amount = 50_000
    threaded: bool = False
    self_play: SelfPlay | None = None
    behavioral_cloning: Cloning | None = None

    @model_validator(mode="before")
    @classmethod
    def _check_indentation(cls, given: Any) -> Any:
        inner = {"hyperparameters": (OnPolicyKeys, OffPolicyKeys), "network_settings": (Network,)}
        for key in given if isinstance(given, Mapping) else ():
            for section, kinds in inner.items():
                if any(key in kind.model_fields for kind in kinds):
                    raise SettingsError(f"It belongs under {section}.", (key,))
        return given

    @field_validator("hyperparameters")
    @classmethod
    def _by_trainer_type(cls, value: Any, info: ValidationInfo) -> Any:
        kind = info.data.get("trainer_type", "ppo")
        for key in value if isinstance(value, Mapping) else ():
            owners = [name for name, keys in HYPERPARAMETERS.items() if key in keys.model_fields]
            if owners and kind not in owners:
                raise SettingsError(
                    f"It is for {owners[0]}, but trainer_type is {kind}. Take it out.", (key,)
                )
        return HYPERPARAMETERS[kind].model_validate(value)

    @model_validator(mode="after")
    def _check(self) -> Self:
        memory, batch = self.network_settings.memory, self.hyperparameters.batch_size
        if memory and memory.sequence_length > batch:
            raise SettingsError(
                f"It is {memory.sequence_length}, which is more than batch_size, {batch}. Lower it.",
                ("network_settings", "memory", "sequence_length"),
            )
        if self.even_checkpoints and self.keep_checkpoints < 1:
            raise SettingsError("It needs keep_checkpoints above 0.", ("even_checkpoints",))
        return self

    @property
    def steps_between_checkpoints(self) -> int:
        even = self.even_checkpoints
        return max(1, self.max_steps // self.keep_checkpoints) if even else self.checkpoint_interval

    def written_out(self) -> dict[str, Any]:
        """Return every key as a file would give it."""
        return self.model_dump() | {
            "reward_signals": {name: signal.model_dump() for name, signal in self.reward_signals if signal}
        }
