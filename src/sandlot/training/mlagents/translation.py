"""From a trainer file's keys to our own settings, as plain data."""

import math
from fractions import Fraction
from typing import Any

from sandlot.training.mlagents.options import Options
from sandlot.training.mlagents.trainers import OffPolicyKeys, OnPolicyKeys, Signal, Trainer
from sandlot.training.settings import OTHERS

ACTION_SCALE = 3
"""ML-Agents' PPO draws continuous actions with a first spread of 1, and divides them by this."""
EPOCH_STEPS = 100_000  # the most that a kill can cost
GRADIENT_STEPS = 8  # in each of SAC's updates, at least: a call costs as much as a small step

_IMAGES = {
    "simple": "small",
    "match3": "small",
    "nature_cnn": "nature",
    "resnet": "residual",
    "fully_connected": "flat",
}


def run_settings(options: Options) -> dict[str, Any]:
    """Return the run's settings, but for its target, seed, device, first weights and named algorithms."""
    default = options.default_settings
    trainers = options.behaviors | ({OTHERS: default} if default else {})
    return {
        "budgets": {name: trainer.max_steps for name, trainer in trainers.items()},
        "algorithm": algorithm_settings(default) if default else {},
        "copies": options.env_settings.num_envs,
        "epoch_steps": EPOCH_STEPS,
        "evaluate": False,
        "world": world_settings(options),
        "unity": unity_settings(options),
    }


def world_settings(options: Options) -> dict[str, Any]:
    lessons = {name: parameter.curriculum[0] for name, parameter in options.environment_parameters.items()}
    return {name: lesson.value.sampler_parameters.translated() for name, lesson in lessons.items()}


def unity_settings(options: Options) -> dict[str, Any]:
    env, engine = options.env_settings, options.engine_settings
    launching = {
        "port": env.base_port,
        "args": env.env_args or [],
        "graphics": False if engine.no_graphics else "first" if engine.no_graphics_monitor else True,
    }
    return (launching if env.env_path else {}) | {
        "areas": env.num_areas,
        "timeout": env.timeout_wait,
        "max_restarts": None if env.max_lifetime_restarts == -1 else env.max_lifetime_restarts,
        "restart_rate": None if env.restarts_rate_limit_n == -1 else env.restarts_rate_limit_n,
        "restart_period": env.restarts_rate_limit_period_s,
        "width": engine.width,
        "height": engine.height,
        "quality": engine.quality_level,
        "time_scale": engine.time_scale,
        "target_frame_rate": engine.target_frame_rate,
        "capture_frame_rate": engine.capture_frame_rate,
    }


def algorithm_settings(trainer: Trainer) -> dict[str, Any]:
    keys, network = trainer.hyperparameters, trainer.network_settings
    reward = trainer.reward_signals.extrinsic or Signal()
    memory = network.memory
    common = {
        "optimizer": {"lr": keys.learning_rate, "max_grad_norm": None},
        "schedule": _schedule(keys.learning_rate_schedule, 1e-10),
        "discount": reward.gamma,
        "hidden": [network.hidden_units] * max(1, network.num_layers),  # ML-Agents builds one for 0 too
        "normalize_observations": network.normalize,
        "memory": memory.memory_size // 2 if memory else 0,
        "encoder": {
            "images": _IMAGES[network.vis_encode_type],
            "image_width": network.hidden_units,
            "entities": "self_attention",
            "goal": "film" if network.goal_conditioning_type == "hyper" else "flat",
            "goal_width": network.hidden_units,
        },
    } | ({"sequence_length": memory.sequence_length} if memory else {})
    own = _sac(keys, reward) if isinstance(keys, OffPolicyKeys) else _ppo(keys, trainer.time_horizon)
    return own | common


def _ppo(keys: OnPolicyKeys, horizon: int) -> dict[str, Any]:
    return {
        "name": "ppo",
        "rollout_steps": keys.buffer_size,
        "minibatch_size": min(keys.batch_size, keys.buffer_size),
        "passes": keys.num_epoch,
        "gae_lambda": keys.lambd,
        "horizon": horizon,
        "entropy_weight": keys.beta,
        "entropy_schedule": _schedule(keys.beta_schedule, 1e-5),
        "clip_range": keys.epsilon,
        "clip_per_part": True,
        "clip_schedule": _schedule(keys.epsilon_schedule, 0.1),
        "shared_critic": keys.shared_critic,
        "initial_std": 1 / ACTION_SCALE,
        "max_kl": None,  # or else a wide epsilon would have no effect
    }


def _sac(keys: OffPolicyKeys, reward: Signal) -> dict[str, Any]:
    ratio = Fraction(keys.steps_per_update).limit_denominator(100)
    times = math.ceil(GRADIENT_STEPS / ratio.denominator)
    return {
        "name": "sac",
        "replay_size": keys.buffer_size,
        "minibatch_size": keys.batch_size,
        "warmup_steps": max(keys.buffer_init_steps, keys.batch_size),
        "update_every": ratio.numerator * times,
        "gradient_steps": ratio.denominator * times,
        "target_decay": 1 - keys.tau,
        "n_step": 1,
        "discrete_entropy": 0.2,
        # Scaling every reward up is the same as scaling the price of entropy down.
        "normalize_rewards": False,
        "initial_entropy_weight": keys.init_entcoef / reward.strength,
    }


def _schedule(curve: str, end: float) -> dict[str, Any]:
    return {"sched": curve} | ({"min_lr": end} if curve == "linear" else {})
