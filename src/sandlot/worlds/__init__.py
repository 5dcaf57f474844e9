"""Built-in worlds, written against the public names only."""

BUILT_IN = {
    "balance": "sandlot.worlds.balance:Balance",
    "cartpole": "sandlot.worlds.cartpole:CartPole",
    "connect_four": "sandlot.worlds.connect_four:ConnectFour",
    "foragers": "sandlot.worlds.foragers:Foragers",
    "gridworld": "sandlot.worlds.gridworld:GridWorld",
    "hallway": "sandlot.worlds.hallway:Hallway",
    "push": "sandlot.worlds.push:Push",
    "roller": "sandlot.worlds.roller:Roller",
    "soccer": "sandlot.worlds.soccer:Soccer",
}
