"""The `sandlot` command. Each command imports its work when it runs, so that --help is instant."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import App, CycloptsError, Parameter

import sandlot
from sandlot.cli.export import export
from sandlot.cli.output import explain, report, results_only
from sandlot.cli.serve import serve
from sandlot.training.signals import Terminated, handled_by, raise_for

if TYPE_CHECKING:
    from sandlot.training.stage import Showing

app = App(
    name="sandlot",
    help="Write an agent as a plain Python class, compile it, and train it in seconds.",
    version=sandlot.__version__,
    help_format="plaintext",
    default_parameter=Parameter(negative=(), show_default=False),
    result_action="return_value",
)

Assignments = Annotated[list[str] | None, Parameter(name="--set", json_list=False)]


@app.command
def train(
    target: str | None = None,
    /,
    *,
    algo: str | None = None,
    steps: str | None = None,
    seed: int | None = None,
    out: Path | None = None,
    config: Path | None = None,
    assignments: Assignments = None,
    stop_at: float | None = None,
    resume: bool = False,
    init_from: Path | None = None,
    force: bool = False,
    json: bool = False,
) -> None:
    """Train a policy, and leave it in a run folder.

    Example: sandlot train roller.py:Roller --steps 2M --set world.speed=0.2

    Example: sandlot train --resume runs/Roller-1 --steps 5M

    Parameters
    ----------
    target
        A built-in world such as roller, file.py:Class, module:Class, gym:ENV_ID, pettingzoo:MODULE,
        unity: for the editor, or unity:BUILD.
        With --resume, also a run folder.
    algo
        The algorithm: ppo, sac or dqn.
    steps
        How many decisions to train for, such as 2M, 500k or 1e6.
    seed
        Fixes the result. Without it one is drawn and recorded.
    out
        The run folder. By default runs/NAME-N.
    config
        A YAML file of settings, such as an earlier run's settings.yaml.
    assignments
        One setting as key=value, such as algorithm.optimizer.lr=3e-4. Can be repeated.
    stop_at
        Stop once evaluation reaches this return.
    resume
        Carry on the run in --out, or else the target's newest. Other options change its settings.
    init_from
        Start from the weights of this run or checkpoint.
    force
        Replace the run that is in --out.
    json
        Print the result as one JSON object.
    """
    from sandlot.training.progress import score, short
    from sandlot.training.settings_file import gather
    from sandlot.training.train import train_with

    options = {"steps": steps, "seed": seed, "stop_at": stop_at, "algorithm": algo and {"name": algo}}
    given = {k: v for k, v in (options | {"init_from": init_from}).items() if v is not None}
    sources = gather(config, assignments or (), given)
    with results_only(json):
        run = train_with(sources, target, out=out, resume=resume, force=force)

    rate = run.steps_per_second
    lines = [f"Trained for {short(run.steps)} steps in {run.seconds:.1f} s, {short(rate)} steps/s."]
    if run.eval_return is not None:
        lines.append(f"Evaluation return: {score(run.eval_return)}")
    if run.settings.stop_at is not None and run.status == "finished":
        lines.append(f"The budget ran out before confirming a return of {run.settings.stop_at:g}.")
    names = ("steps", "seconds", "steps_per_second", "eval_return", "compiled", "status", "stop_reason")
    facts = {name: getattr(run, name) for name in names} | {"seed": run.settings.seed, "run": str(run.path)}
    report(facts if json else [*lines, f"Saved in {run.path}"])


@app.command
def schema() -> None:
    """Print the JSON Schema of settings files, for an editor.

    Example: sandlot schema > settings.schema.json
    """
    from json import dumps

    from sandlot.training.schema import settings_schema

    report([dumps(settings_schema(), indent=2)])


@app.command(name="eval")
def evaluate(
    run: Path,
    /,
    *,
    episodes: str = "100",
    seed: int = 0,
    sample: bool = False,
    latest: bool = False,
    max_steps: str | None = None,
    target: str | None = None,
    json: bool = False,
) -> None:
    """Play fresh episodes with a run's best policy, and report the return.

    Example: sandlot eval runs/Roller-1 --episodes 1000

    Parameters
    ----------
    run
        A run folder, or a checkpoint in one.
    episodes
        How many episodes to play. By default 100.
    seed
        Fixes the episodes. By default 0.
    sample
        Sample actions, rather than take the best ones.
    latest
        Use the latest checkpoint, rather than the best.
    max_steps
        Cut off and flag an episode after this many steps. By default 10000, or the world's own limit.
    target
        The world to play in, in place of the one that the run remembers.
    json
        Print the result as one JSON object.
    """
    from sandlot.training.metrics import plain_statistics
    from sandlot.training.progress import score

    with results_only(json):
        result = sandlot.evaluate(
            run,
            episodes=episodes,
            seed=seed,
            sample=sample,
            latest=latest,
            max_steps=max_steps,
            target=target,
        )

    count = len(result.returns)
    length = float(result.lengths.mean()) if count else None
    lines = [
        f"Return {score(result.mean)} +/- {result.error:.2g} (standard error) over {count:,} episodes "
        f"of {score(length)} steps, with {'sampled' if sample else 'greedy'} actions.",
        *(f"  {name}: {score(mean)}" for name, mean in result.means.items() if len(result.means) > 1),
    ]
    if result.group_returns.any():
        lines.append(
            f"Of that, {score(result.own_mean)} is an agent's own and {score(result.group_mean)} its group's."
        )
    facts = {
        "eval_return": result.mean,
        "own_return": result.own_mean,
        "group_return": result.group_mean,
        "standard_error": result.error,
        "episodes": count,
        "length": length,
        "capped": int(result.capped.sum()),
        "sampled": result.sampled,
        "behaviors": result.means,
        "returns": result.returns.tolist(),
        "group_returns": result.group_returns.tolist(),
        **plain_statistics("statistics", result.statistics),
        "run": str(run.resolve()),
    }
    report(facts if json else lines)


@app.command
def watch(
    run: str,
    /,
    *,
    out: Path | None = None,
    episodes: str | None = None,
    ticks: str | None = None,
    seed: int = 0,
    speed: float = 1.0,
    size: int = 600,
    sample: bool = False,
    latest: bool = False,
    target: str | None = None,
    assignments: Assignments = None,
    force: bool = False,
) -> None:
    """Show a run's best policy in a window, or write a GIF where there is no screen.

    Example: sandlot watch runs/Roller-1 --out roller.gif

    Parameters
    ----------
    run
        A run folder or a checkpoint. Or a world, to see its heuristics.
    out
        Write this GIF, rather than open a window.
    episodes
        Stop after this many episodes. By default a window runs until it is closed, and a GIF for 20 s.
    ticks
        Stop after this many ticks.
    seed
        Fixes the episodes. By default 0.
    speed
        Multiplies the world's pace, and changes nothing else. By default 1.
    size
        The picture's longer side in pixels. By default 600.
    sample
        Sample actions, rather than take the best ones.
    latest
        Use the latest checkpoint, rather than the best.
    target
        The world to play in, in place of the one that the run remembers.
    assignments
        One of the world's parameters, as world.NAME=VALUE. Can be repeated.
    force
        Replace the file that --out names.
    """
    showing = sandlot.watch(
        run,
        out=out,
        episodes=episodes,
        ticks=ticks,
        seed=seed,
        speed=speed,
        size=size,
        sample=sample,
        latest=latest,
        target=target,
        world=_world_parameters(assignments),
        force=force,
    )
    report(_summary(showing))


@app.command
def play(
    target: str,
    /,
    *,
    agent: str | None = None,
    run: Path | None = None,
    record: Path | None = None,
    episodes: str | None = None,
    ticks: str | None = None,
    seed: int = 0,
    speed: float = 1.0,
    size: int = 600,
    headless: bool = False,
    sample: bool = False,
    assignments: Assignments = None,
    force: bool = False,
) -> None:
    """Drive an agent by its heuristic, which can read the keyboard. Escape stops.

    Example: sandlot play roller --record expert.rec

    Parameters
    ----------
    target
        A built-in world such as roller, file.py:Class or module:Class.
    agent
        Who gets the keys, such as players_1. By default the first agent.
    run
        A run whose policies play the others. Without it they follow their heuristics.
    record
        Record the agent's decisions in this file. A name that ends in .demo gives Unity's format.
    episodes
        Stop after this many of the agent's episodes.
    ticks
        Stop after this many ticks.
    seed
        Fixes the episodes. By default 0.
    speed
        Multiplies the world's pace, and changes nothing else. By default 1.
    size
        The picture's longer side in pixels. By default 600.
    headless
        Run a scripted heuristic at full speed, with no window and no keys.
    sample
        Let the run's policies sample actions, rather than take the best ones.
    assignments
        One of the world's parameters, as world.NAME=VALUE. Can be repeated.
    force
        Replace the file that --record names.
    """
    showing = sandlot.play(
        target,
        agent=agent,
        run=run,
        record=record,
        episodes=episodes,
        ticks=ticks,
        seed=seed,
        speed=speed,
        size=size,
        headless=headless,
        sample=sample,
        world=_world_parameters(assignments),
        force=force,
    )
    report(_summary(showing))


app.command(export)
app.command(serve)


def _world_parameters(assignments: list[str] | None) -> dict[str, Any]:
    from sandlot.core.errors import SettingsError
    from sandlot.training.settings import RunSettings
    from sandlot.training.settings_file import read_assignments

    settings = read_assignments(assignments or ())
    if others := sorted(settings.keys() - {"world"}):
        raise SettingsError(
            f"Here --set takes the world's parameters alone, as in --set world.{others[0]}=..."
        )
    return dict(RunSettings(**settings).world)


def _summary(showing: "Showing") -> list[str]:
    from sandlot.training.progress import score

    return [
        f"Finished {showing.episodes:,} episode{'s' * (showing.episodes != 1)} in {showing.ticks:,} ticks.",
        *(f"  {name}: mean return {score(sum(each) / len(each))}" for name, each in showing.returns.items()),
        *([f"Saved in {showing.path}"] if showing.path else []),
    ]


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status."""
    try:
        command, bound, _ = app.parse_args(arguments, print_error=False, exit_on_error=False)
        with handled_by(raise_for):  # so that being terminated, too, leaves no half-written file
            command(*bound.args, **bound.kwargs)
    except Terminated as error:
        explain(error)
        return error.status
    except (Exception, KeyboardInterrupt) as error:
        explain(error)
        return 130 if isinstance(error, KeyboardInterrupt) else 2 if isinstance(error, CycloptsError) else 1
    return 0
