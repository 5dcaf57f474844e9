import gymnasium
import numpy as np
import pytest
from worlds_support import both_modes

from sandlot import Academy, Actions
from sandlot.worlds.cartpole import CartPole
from sandlot.worlds.roller import Roller


class Pusher:
    push = 0

    def act(self, step):
        return Actions(np.zeros((len(step.decisions), 0)), np.full((len(step.decisions), 1), self.push))


@both_modes
def test_cartpole_moves_and_ends_as_gymnasiums_does(compiled):
    peer, policy, rng = gymnasium.make("CartPole-v1").unwrapped, Pusher(), np.random.default_rng(0)
    academy = Academy(CartPole, compiled=compiled, policies=policy)
    academy.step()
    cart = academy.agents[0]
    for _ in range(500):
        peer.reset()
        peer.state = np.array([cart.x, cart.speed, cart.angle, cart.spin])
        policy.push, episodes = int(rng.integers(2)), cart.completed_episodes
        terminated = peer.step(policy.push)[2]
        academy.step()
        assert cart.completed_episodes == episodes + terminated
        if not terminated:
            np.testing.assert_allclose([cart.x, cart.speed, cart.angle, cart.spin], peer.state, atol=1e-12)
    assert cart.completed_episodes > 10


@pytest.mark.parametrize(("world", "lowest"), [(Roller, 0.89), (CartPole, 500)])
def test_the_heuristics_solve_their_worlds(world, lowest):
    academy = Academy(world, copies=8, compiled=True)
    for _ in range(500):
        academy.step()
    assert min(academy.returns[world.__name__]) >= lowest
