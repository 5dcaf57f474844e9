"""Built-in worlds, written against the public names only."""

BUILT_IN = {
    "cartpole": "sandlot.worlds.cartpole:CartPole",
    "roller": "sandlot.worlds.roller:Roller",
}
