"""Puts a run's parts together, fresh or as they were saved, and sets it going."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from sandlot.core.errors import SettingsError
from sandlot.training.crew import Crew
from sandlot.training.disk import SETTINGS
from sandlot.training.donor import Donor
from sandlot.training.epochs import Epochs
from sandlot.training.folder import RunFolder
from sandlot.training.followed import Followed
from sandlot.training.loop import Loop
from sandlot.training.notes import Notes
from sandlot.training.plan import make_plan
from sandlot.training.progress import display, short
from sandlot.training.records import BEST
from sandlot.training.resume import Earlier
from sandlot.training.roster import Roster
from sandlot.training.run import Run
from sandlot.training.seeds import derive, own_global_random
from sandlot.training.session import Session
from sandlot.training.settings import OTHERS, RunSettings
from sandlot.training.targets import Target


def launch(
    target: Target,
    algorithm: Any,
    asked: RunSettings,
    seed: int,
    crew: Crew,
    earlier: Earlier | None,
    notes: Notes,
    take_folder: Callable[[], RunFolder],
) -> Run:
    state = earlier.state if earlier else None
    donor = Donor(asked.init_from, asked.init_partial, notes) if asked.init_from else None
    donors = {name: Donor(path, asked.init_partial, notes) for name, path in asked.init_behaviors.items()}
    roster = Roster(algorithm, asked, earlier, donors | ({OTHERS: donor} if donor else {}))
    plan = make_plan(asked, seed, target, roster, crew)
    if donor and not state:
        plan = plan.model_copy(update={"init_from": str(donor.checkpoint.path)})
    with ExitStack() as stack:
        env_seed = derive(seed, "training")
        if earlier and earlier.checkpoint:
            # An environment that begins anew must not play the run's first episodes again.
            fresh = derive(seed, f"training from step {earlier.checkpoint.steps}")
            env_seed = fresh if earlier.environment_seed is None else earlier.environment_seed
            stack.enter_context(own_global_random(fresh))
        env = stack.enter_context(target.open(plan.copies, env_seed))
        if asked.copies not in (None, env.copies):
            raise SettingsError(
                f"It is {asked.copies}, but this environment has {env.copies} of its own.", ("copies",)
            )
        cap = asked.eval_max_steps or target.at_least_an_episode(plan.eval_max_steps)
        plan = plan.model_copy(update={"copies": env.copies, "eval_max_steps": cap})
        loop = Loop(
            env,
            lambda name: roster.build(env, name, target, plan, crew.monitor.mode),
            state and state["loop"],
        )
        names = [*dict.fromkeys([*env.behaviors, *target.behavior_names])]
        roster.check_names(names, target.more_may_come)
        roster.check_something_learns(env, names)
        followed = Followed(
            crew,
            roster,
            names,
            evaluates=plan.evaluate and target.evaluable == "anytime",
            records=hasattr(env, "take_statistics"),
            more_may_come=target.more_may_come or not names,
        )
        if earlier and state:
            earlier.compare(plan, loop, roster, crew.monitor, target)
            if ended := earlier.outcome(plan, loop, roster, target):
                assert earlier.checkpoint
                take_folder().tidy((earlier.checkpoint.path / SETTINGS).read_text("utf-8"), state["lines"])
                return ended
            earlier.report(plan, loop, roster)
        else:
            # Most mistakes show in the first step. Until it is over, nothing on disk is touched.
            loop.run(until=1)
            if earlier:
                notes.tell("The run had saved no checkpoint, so it starts from its beginning.")

        run = Session(target, plan, roster, loop, crew, take_folder(), env_seed)
        if state:
            run.folder.carry_on(target.files, run.settings_text, state["lines"])
        else:
            run.folder.begin(target.files, run.settings_text)
        stack.enter_context(crew.attached(run))
        if earlier and state:
            run.set_state(state, earlier.scores_stand)
            if not earlier.scores_stand:
                _forget_scores(run, notes)
        how = f"{env.copies:,} copies, {'compiled' if plan.compiled else 'as Python'}, seed {seed}"
        title = f"Training {target.name} for {short(run.budget)} steps: {how}"
        show = stack.enter_context(display(title, notes.quiet))
        return Epochs(run, followed, notes, resumed=bool(state), as_asked=bool(asked.epoch_steps)).train(show)


def _forget_scores(run: Session, notes: Notes) -> None:
    """Scores in one task, or by one metric, say nothing of those in another."""
    for trainee in run.loop.trainees.values():
        trainee.timetable.forget_scores()
    kept = dict(run.folder.record.kept)
    if BEST in kept:
        label = f"best-before-step-{run.steps}"
        kept[label] = kept.pop(BEST)
        run.folder.update(kept=kept, use_best=False)
        notes.tell(f"Scores count afresh after that change. The best so far is kept as {label}.")
