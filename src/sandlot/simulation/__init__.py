"""Agents, arenas, the tick, and the compiler that makes them fast."""
