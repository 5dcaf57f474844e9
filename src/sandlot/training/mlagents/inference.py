"""`--inference`: plays saved policies until the player stops or the user interrupts. It writes no file."""

import logging
from collections.abc import Mapping
from pathlib import Path
from time import monotonic
from typing import NoReturn

from sandlot.core.checks import check_steps
from sandlot.core.environment import Actions, Environment, Step
from sandlot.core.errors import SettingsError
from sandlot.core.returns import Returns
from sandlot.simulation.policies import check_policy
from sandlot.training.mlagents.names import Names
from sandlot.training.mlagents.options import Options
from sandlot.training.mlagents.summaries import Period, next_multiple
from sandlot.training.run import Checkpoint
from sandlot.training.seeds import derive
from sandlot.training.settings import OTHERS

log = logging.getLogger("sandlot")


class Inference:
    """`places` has, by behaviour or for `OTHERS`, the run or checkpoint that holds its policy."""

    def __init__(self, options: Options, places: Mapping[str, Path], seed: int, device: str | None) -> None:
        if not places:
            raise SettingsError(
                "--inference alone would play an untrained policy. Add --resume to play that of --run-id, "
                "or --initialize-from."
            )
        self.options, self.seed, self.device = options, seed, device
        self.checkpoints = {name: Checkpoint.find(place, latest=True) for name, place in places.items()}
        self.names = Names()
        self.began = monotonic()

    def play(self, env: Environment) -> NoReturn:
        players: dict[str, _Player] = {}
        news, calls = env.reset(), 0
        while True:
            check_steps(news, env.behaviors, calls)
            for name in news.keys() - players.keys():
                players[name] = _Player(self, env, name)
            answers = {name: players[name].act(step) for name, step in news.items()}
            news = env.step({name: answers[name] for name, step in news.items() if len(step.decisions)})
            calls += 1


class _Player:
    def __init__(self, run: Inference, env: Environment, name: str) -> None:
        trainer = run.options.trainer_for(name)
        checkpoint = run.checkpoints.get(name, run.checkpoints.get(OTHERS))
        if checkpoint is None:
            raise SettingsError(f"No run is named for {name!r:.100} to play. Give it an init_path.")
        only = next(iter(checkpoint.learners)) if len(checkpoint.learners) == 1 else name
        learner = checkpoint.load(only, run.device)
        check_policy(learner, name, env.behaviors[name])
        sample = not trainer.network_settings.deterministic
        self._actor = learner.actor(sample, derive(run.seed, f"actor {name}"))
        self._name, self._began, self._every = run.names[name], run.began, trainer.summary_freq
        self._returns, self._period = Returns(), Period()
        self._steps, self._due = 0, self._every

    def act(self, step: Step) -> Actions:
        if len((finished := self._returns.add(step)).returns):
            self._period.episodes.append(finished)
        self._steps += len(step.decisions)
        if self._steps >= self._due:
            grouped = bool(self._period.column("group_returns").any())
            log.info(self._period.line(self._name, self._due, monotonic() - self._began, grouped, False))
            self._period, self._due = Period(), next_multiple(self._steps, self._every)
        return self._actor.act(step)
