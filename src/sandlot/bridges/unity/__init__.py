"""Unity ML-Agents: its protocol, players and recordings."""
