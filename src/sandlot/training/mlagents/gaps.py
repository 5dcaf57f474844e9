"""The keys that do not have their effect, and what happens in their place."""

from collections.abc import Iterator
from typing import NamedTuple

from sandlot.core.errors import Key, SettingsError
from sandlot.training.mlagents.options import EngineKeys, EnvironmentKeys, Options
from sandlot.training.mlagents.reading import TrainerFile
from sandlot.training.mlagents.trainers import Network, OffPolicyKeys, Trainer


class Gap(NamedTuple):
    key: Key
    text: str
    serious: bool = False
    """Whether something else gets trained than the file asks for."""

    def describe(self, file: TrainerFile) -> str:
        return ": ".join(filter(None, (file.place(self.key), ".".join(map(str, self.key)), self.text)))


def find_gaps(file: TrainerFile) -> list[Gap]:
    """List them, but refuse a behaviour that would be left with nothing to learn from."""
    options = file.options
    gaps = [Gap(key, f"It has no effect. {reason}.") for key, reason in file.passed_over.items()]
    for place, trainer in () if options.checkpoint_settings.inference else options.trainers():
        reward = trainer.reward_signals.extrinsic
        if reward is None or reward.strength <= 0:
            others = [name for name, signal in trainer.reward_signals if signal and name != "extrinsic"]
            missing = f"{' and '.join(others)} is unsupported, and without it there" if others else "There"
            also = " So is behavioral_cloning." * bool(others and trainer.behavioral_cloning)
            raise SettingsError(
                f"{missing} is no reward to learn from.{also} To train on the environment's own rewards, "
                "add `extrinsic` with a strength above 0.",
                (*place, "reward_signals"),
            )
        gaps += [gap._replace(key=(*place, *gap.key)) for gap in _of_trainer(trainer)]
        if trainer.init_path and options.checkpoint_settings.resume:
            gaps.append(Gap((*place, "init_path"), "It has no effect. The run is resumed."))
    return [*gaps, *_of_parameters(options), *_of_run(options)]


def _unsupported(key: Key, instead: str) -> Gap:
    return Gap(key, f"Unsupported. {instead}", serious=True)


def _of_trainer(trainer: Trainer) -> Iterator[Gap]:
    if trainer.trainer_type == "poca":
        yield _unsupported(
            ("trainer_type",), "In place of poca, PPO trains each agent on its own and its group's rewards."
        )
    if trainer.self_play:
        yield _unsupported(("self_play",), "All teams play and train the latest policy, and there is no ELO.")
    if trainer.behavioral_cloning:
        yield _unsupported(("behavioral_cloning",), "Training goes on without the demonstrations.")
    for name, signal in trainer.reward_signals:
        if signal and name != "extrinsic":
            yield _unsupported(("reward_signals", name), "Training goes on with the extrinsic reward alone.")
        elif signal and signal.network_settings != Network():
            yield Gap(("reward_signals", name, "network_settings"), "It has no effect: this has no network.")
    if trainer.threaded and trainer.trainer_type != "sac":
        yield Gap(("threaded",), "Unsupported with PPO, whose updates and steps take turns.")
    if trainer.network_settings.deterministic:
        yield Gap(
            ("network_settings", "deterministic"),
            "It applies with --inference. Training has to sample its actions.",
        )
    keys = trainer.hyperparameters
    if isinstance(keys, OffPolicyKeys) and keys.reward_signal_steps_per_update != keys.steps_per_update:
        yield Gap(
            ("hyperparameters", "reward_signal_steps_per_update"), "It has no effect: no reward is learnt."
        )


def _of_parameters(options: Options) -> Iterator[Gap]:
    for name, parameter in options.environment_parameters.items():
        key, (first, *later) = ("environment_parameters", name, "curriculum"), parameter.curriculum
        if later:
            yield _unsupported(key, f"The parameter stays at its first lesson, {first.name!r}.")
        if parameter.curriculum[-1].completion_criteria:
            yield Gap((*key, len(later), "completion_criteria"), "It has no effect in the last lesson.")


def _of_run(options: Options) -> Iterator[Gap]:
    if options.checkpoint_settings.train_model:
        yield Gap(("checkpoint_settings", "train_model"), "It has no effect: training is the default.")
    if options.env_settings.env_path is None:
        for_builds = [
            ("env_settings", EnvironmentKeys(), ("env_args", "base_port")),
            ("engine_settings", EngineKeys(), ("no_graphics", "no_graphics_monitor")),
        ]
        for section, defaults, names in for_builds:
            for name in names:
                if getattr(getattr(options, section), name) not in (getattr(defaults, name), []):
                    hint = " --editor-port sets the editor's." * (name == "base_port")
                    yield Gap((section, name), f"It has no effect without a build, named by --env.{hint}")
