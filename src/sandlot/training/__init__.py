"""The training loop, experience, evaluation and the run folder."""
