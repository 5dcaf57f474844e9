"""Numbers that stand for strings, which compiled code can store and compare."""

import functools

import numpy as np

from sandlot.core.errors import WorldError

_as_python = True  # the compiler reads it as False


def label(text: str) -> int:
    """A number from 0 that is the same in every process. For a literal, the compiler works it out."""
    if _as_python:
        return _remembered(text)
    else:
        return _hash(text)


def code_bytes(text: str) -> np.ndarray:
    """The bytes of its characters. Compiled code may have fewer zeros among them."""
    if not isinstance(text, str):
        raise WorldError(f"A name or tag is a string, but got {text!r}.")
    return np.frombuffer(text.encode("utf-32-le"), np.uint8)


def _hash(text: str) -> int:
    total = 2**61
    for byte in code_bytes(text):
        if byte:
            total = ((total ^ int(byte)) * 1_099_511_628_211) & (2**62 - 1)
    return total


_remembered = functools.lru_cache(4096)(_hash)
