"""Every benchmark, with its settings and targets. A new comparison is one more entry here."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from bridges import LearningAGame, PeerLearning, Stepping
from devices import Devices
from drawing import Drawing
from frames import Frames
from kills import Kills
from launch import Launch
from learning import Learning, Task
from libraries import ENVPOOL, GYMNASIUM, REJAX, SANDLOT, SB3, SB3_CONTRIB, SBX
from memory import Memory
from options import Benchmark
from process import Job
from race import Peer, Race
from scale import Scale, Turnover
from threads import ENVPOOL_THREADS, PLAIN_THREADS, TORCH_THREADS, XLA_THREADS
from uneven import Uneven
from unity import UnityLearning, UnitySpeed
from worlds import WorldRates, WorldScores

# PPO's settings go by Sandlot's names, and each peer's job translates them. None is left to a default.
PLAIN_PPO = {
    "hidden": [64, 64],
    "activation": "tanh",
    "clip_range": 0.2,
    "max_kl": None,  # the peers have no such limit in these runs
    "value_weight": 0.5,
    "normalize_observations": False,
    "normalize_rewards": False,
}
WIDE_PPO = PLAIN_PPO | {
    "rollout_steps": 1024 * 32,
    "minibatch_size": 2048,
    "passes": 1,
    "discount": 0.99,
    "gae_lambda": 0.95,
    "entropy_weight": 0.01,
    "optimizer": {"lr": 1e-3, "eps": 1e-8, "max_grad_norm": 0.5},
    "schedule": "constant",
}
# CartPole-v1 in the RL Zoo's hyperparams/ppo.yml, over Stable-Baselines3's defaults.
ZOO_PPO = PLAIN_PPO | {
    "rollout_steps": 8 * 32,
    "minibatch_size": 256,
    "passes": 20,
    "discount": 0.98,
    "gae_lambda": 0.8,
    "entropy_weight": 0.0,
    "optimizer": {"lr": 1e-3, "eps": 1e-5, "max_grad_norm": 0.5},
    "schedule": "linear",
    "clip_schedule": "linear",
}
# sb3-contrib's gradient reaches back through one copy's part of a rollout, so ours must too.
RECURRENT_PPO = ZOO_PPO | {"memory": 64, "sequence_length": 32}
# The usual settings for Atari, with rollouts half as long. The heads sit right on the 512 features.
PIXEL_PPO = PLAIN_PPO | {
    "encoder": {"images": "nature"},
    "hidden": [],
    "rollout_steps": 8 * 64,
    "minibatch_size": 256,
    "passes": 4,
    "discount": 0.99,
    "gae_lambda": 0.95,
    "clip_range": 0.1,
    "entropy_weight": 0.01,
    "optimizer": {"lr": 2.5e-4, "eps": 1e-5, "max_grad_norm": 0.5},
    "schedule": "constant",
    "clip_schedule": "constant",
}

PLAIN_OFF_POLICY = {
    "hidden": [256, 256],
    "discount": 0.99,
    "n_step": 1,
    "replay_size": 100_000,
    "schedule": "constant",
    "normalize_observations": False,
    "normalize_rewards": False,
}
# Pendulum-v1 in the RL Zoo's hyperparams/sac.yml, over Stable-Baselines3's defaults, with a smaller store.
ZOO_SAC = PLAIN_OFF_POLICY | {
    "name": "sac",
    "warmup_steps": 100,
    "update_every": 1,
    "gradient_steps": 1,
    "minibatch_size": 256,
    "target_decay": 0.995,
    "initial_entropy_weight": 1.0,
    "continuous_entropy": -1.0,
    "layer_norm": False,
    "optimizer": {"lr": 1e-3, "eps": 1e-8, "max_grad_norm": None},
}
# CartPole-v1 in the RL Zoo's hyperparams/dqn.yml, likewise. It explores for 16% of 50,000 steps.
ZOO_DQN = PLAIN_OFF_POLICY | {
    "name": "dqn",
    "warmup_steps": 1000,
    "update_every": 256,
    "gradient_steps": 128,
    "minibatch_size": 64,
    "target_every": 256,  # its 10 learns the same, but has the peers copy unchanged weights 25 times
    "target_decay": 0.0,
    "exploration_steps": 7000,
    "final_epsilon": 0.04,
    "double": False,
    "dueling": False,
    "activation": "relu",
    "optimizer": {"lr": 2.3e-3, "eps": 1e-8, "max_grad_norm": 10},
}

# HalfCheetah-v3 in the RL Zoo's hyperparams/ppo.yml, which was tuned for that task.
ZOO_CHEETAH_PPO = {
    "name": "ppo",
    "hidden": [256, 256],
    "rollout_steps": 512,
    "minibatch_size": 64,
    "passes": 20,
    "discount": 0.98,
    "gae_lambda": 0.92,
    "clip_range": 0.1,
    "max_kl": None,
    "entropy_weight": 4.0e-4,
    "value_weight": 0.58,
    "initial_std": 0.135,
    "optimizer": {"lr": 2.06e-5, "max_grad_norm": 0.8},
    "schedule": "constant",
}

SIMULATE = Job(SANDLOT, "with_sandlot.simulate")
TRAIN = Job(SANDLOT, "with_sandlot.train")
# A brief run would save 20 checkpoints in a few seconds. This is the length of a long run's epochs.
TRAIN_BRIEFLY = TRAIN.given(epoch_steps=20_000)
LEARN = Job(SANDLOT, "with_sandlot.learn")
VECTOR_ENV = Job(GYMNASIUM, "with_gymnasium.simulate")
STEPPING = {"work": {"copies": 1024, "seconds": 1.5}, "trial": {"seconds": 0.4}}

PPO_COMPILED = Race(
    "PPO on compiled cart-pole, 1,024 copies",
    TRAIN.given(task="cartpole"),
    [Peer("Rejax", Job(REJAX, "with_rejax.train", {"task": "CartPole-v1"}), XLA_THREADS, target=1)],
    work={"copies": 1024, "steps": 2**22, "ppo": WIDE_PPO},
    trial={"steps": 2**20},
)
PPO_GYM = Race(
    "PPO on Gymnasium's CartPole-v1, with the RL Zoo's settings",
    TRAIN.given(task="gym:CartPole-v1"),
    [Peer("Stable-Baselines3", Job(SB3, "with_sb3.train", {"task": "CartPole-v1"}), TORCH_THREADS, target=5)],
    work={"copies": 8, "steps": 100_000, "ppo": ZOO_PPO},
    trial={"steps": 5120},
)
SPOT = "jobs.environments:Spot-v0"


def off_policy_race(title: str, task: str, work: dict[str, Any]) -> Race:
    """The `untimed` steps of `work` must hold the warm-up and a few updates, which pay for compiling."""
    sb3 = Job(SB3, "with_sb3.train_off_policy", {"task": task})
    return Race(
        title,
        Job(SANDLOT, "with_sandlot.train_off_policy", {"task": f"gym:{task}"}),
        [
            Peer("Stable-Baselines3", sb3, TORCH_THREADS, target=4),
            Peer("SBX", Job(SBX, "with_sb3.train_sbx", {"task": task}), XLA_THREADS, target=1.5),
        ],
        work,
        trial={"steps": 2 * work["untimed"]},
    )


def percent_reached(returns: Sequence[float]) -> float:
    """A Roller that arrives earns -1 at worst, and one that never does earns -2."""
    return 100 * sum(value > -1.5 for value in returns) / len(returns)


def percent_won(returns: Sequence[float]) -> float:
    """In `hallway` and `gridworld`, only an episode that ends in the right place earns more than 0."""
    return 100 * sum(value > 0 for value in returns) / len(returns)


def on_three_seeds(title: str, *tasks: Task) -> Learning:
    return Learning(title, LEARN, tasks, seeds=3, seeds_to_pass=2)


def on_one_seed(title: str, task: Task) -> Learning:
    return Learning(title, LEARN, [task], seeds=1, seeds_to_pass=1)


def with_and_without_memory(name: str) -> Learning:
    task = Task("hallway", 96, percent_won, "%", {"name": name, "memory": 32}, seconds=600)
    # Three standard deviations of 100 tosses of a coin, either way.
    forgetful = replace(task, algorithm={"name": name}, passing=35, highest=65)
    return on_three_seeds(f"{name.upper()} on `hallway`, with memory and without", task, forgetful)


PPO, SAC, DQN = ({"name": name} for name in ("ppo", "sac", "dqn"))
SCORES = {
    "sac-pendulum": on_three_seeds(
        "SAC's defaults on Pendulum-v1", Task("gym:Pendulum-v1", -200, algorithm=SAC, steps=10_000)
    ),
    "sac-lander": on_three_seeds(
        "SAC's defaults on LunarLanderContinuous-v3",
        Task("gym:LunarLanderContinuous-v3", 200, algorithm=SAC, steps=200_000),
    ),
    "dqn-cartpole": on_three_seeds(
        "DQN's defaults on CartPole-v1", Task("gym:CartPole-v1", 475, algorithm=DQN, steps=100_000)
    ),
    "dqn-lander": on_three_seeds(
        "DQN's defaults on LunarLander-v3", Task("gym:LunarLander-v3", 200, algorithm=DQN, steps=500_000)
    ),
    "ppo-hallway": with_and_without_memory("ppo"),
    "sac-hallway": with_and_without_memory("sac"),
    "ppo-gridworld": on_three_seeds(
        "PPO's defaults on `gridworld`, from its camera",
        Task("gridworld", 95, percent_won, "%", PPO, seconds=600),
    ),
    "sac-cheetah": on_one_seed(
        "SAC's defaults on HalfCheetah-v5, against the RL Zoo's score on -v3",
        Task("gym:HalfCheetah-v5", 9535, algorithm=SAC, steps=1_000_000),
    ),
    "ppo-cheetah": on_one_seed(
        "PPO's defaults on HalfCheetah-v5, against the RL Zoo's score on -v3",
        Task("gym:HalfCheetah-v5", 5819, algorithm=PPO, steps=1_000_000),
    ),
    "ppo-cheetah-tuned": on_one_seed(
        "PPO with the RL Zoo's settings on HalfCheetah-v5, against its score on -v3",
        Task("gym:HalfCheetah-v5", 5819, algorithm=ZOO_CHEETAH_PPO, steps=1_000_000),
    ),
    "ppo-breakout": on_one_seed(
        "PPO on MinAtar's Breakout, against gymnax's score with the same budget",
        Task(
            "gym:jobs.environments:MinAtarBreakout-v0",
            28,
            algorithm=PPO | {"encoder": {"grids": ["obs"]}},
            steps=10_000_000,
        ),
    ),
}

BENCHMARKS: dict[str, Benchmark] = {
    "simulation-compiled": Race(
        "Compiled cart-pole alone, 1,024 copies",
        SIMULATE.given(compiled=True),
        [
            Peer("EnvPool", Job(ENVPOOL, "with_envpool.simulate"), ENVPOOL_THREADS, target=10),
            Peer("Gymnasium's NumPy cart-pole", VECTOR_ENV.given(mode="vector_entry_point"), PLAIN_THREADS),
        ],
        **STEPPING,
    ),
    "simulation-python": Race(
        "Cart-pole as Python alone, 1,024 copies",
        SIMULATE.given(compiled=False),
        [Peer("Gymnasium's SyncVectorEnv", VECTOR_ENV.given(mode="sync"), PLAIN_THREADS, target=3)],
        **STEPPING,
    ),
    "ppo-compiled": PPO_COMPILED,
    "ppo-gym": PPO_GYM,
    "sac": off_policy_race(
        "SAC on Gymnasium's Pendulum-v1, with the RL Zoo's settings",
        "Pendulum-v1",
        {"steps": 1000, "untimed": 200, "algorithm": ZOO_SAC},
    ),
    "dqn": off_policy_race(
        "DQN on Gymnasium's CartPole-v1, with the RL Zoo's settings",
        "CartPole-v1",
        {"steps": 12_288, "untimed": 2048, "algorithm": ZOO_DQN},
    ),
    "recurrent": Race(
        "PPO with an LSTM on Gymnasium's CartPole-v1",
        TRAIN_BRIEFLY.given(task="gym:CartPole-v1"),
        [
            Peer(
                "sb3-contrib",
                Job(SB3_CONTRIB, "with_sb3.train", {"task": "CartPole-v1"}),
                TORCH_THREADS,
                target=3,
            )
        ],
        work={"copies": 8, "steps": 10_240, "ppo": RECURRENT_PPO},
        trial={"steps": 1280},
    ),
    "pixels": Race(
        "PPO with the Nature network on 84 x 84 x 4 frames",
        TRAIN_BRIEFLY.given(task=f"gym:{SPOT}"),
        [Peer("Stable-Baselines3", Job(SB3, "with_sb3.train", {"task": SPOT}), TORCH_THREADS, target=0.7)],
        work={"copies": 8, "steps": 3072, "ppo": PIXEL_PPO},
        trial={"steps": 1024},
    ),
    "memory": Memory("Sandlot's peak memory", {"`ppo-compiled`": PPO_COMPILED, "`ppo-gym`": PPO_GYM}),
    "launch": Launch(
        "From launch to the end of a tiny run on `roller`, beside `import jax, numba`",
        Job(SANDLOT, "with_sandlot.launch", {"task": "roller", "steps": 2048}),
        Job(SANDLOT, "bare.imports"),
    ),
    "worlds": WorldRates(),
    "uneven": Uneven(),
    "scale": Scale(),
    "turnover": Turnover(),
    "frames": Frames(),
    "bridges": Stepping(),
    "drawing": Drawing(),
    "devices": Devices(),
    "kills": Kills(),
    "world-scores": WorldScores(),
    "pettingzoo": LearningAGame(),
    "sb3-roller": PeerLearning(percent_reached),
    "unity-learning": UnityLearning(),
    "unity-speed": UnitySpeed(),
    "learning": Learning(
        "Learning with the defaults",
        LEARN,
        [
            Task("roller", 95, percent_reached, "%"),
            Task("gym:CartPole-v1", 475),
            Task("gym:Pendulum-v1", -200),
            Task("gym:LunarLander-v3", 200),
        ],
    ),
    **SCORES,
}
# These are long, or need a GPU.
ON_REQUEST = {"devices", "kills", "learning", "pettingzoo", "sb3-roller", "world-scores", *SCORES}
ON_REQUEST |= {"unity-learning", "unity-speed"}
