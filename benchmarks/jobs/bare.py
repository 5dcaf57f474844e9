"""The least that any program on JAX and Numba does before it can start."""


def imports() -> dict[str, float]:
    import jax  # noqa: F401
    import numba  # noqa: F401

    return {}
