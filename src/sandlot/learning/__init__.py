"""Models, algorithms, optimizers and the learner, in JAX."""
