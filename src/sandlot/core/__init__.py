"""Specs, the environment and policy contracts, and errors."""
