"""Numbers, switches and optimizers as people write them. The patterns also serve the JSON Schema."""

import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

NUMBER = r"[-+]?(?:[0-9][0-9_]{0,30}\.?[0-9_]*|\.[0-9]+)(?:[eE][-+]?[0-9]{1,3})?"
WHOLE = rf"({NUMBER}) ?([kKmMbB]?)"
DOTTED_THOUSANDS = r"[1-9][0-9]{0,2}\.000"
"""One number to YAML, and a thousand times that in much of the world."""
SWITCHES = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
NOTHING = ("none", "null")

_MULTIPLES = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9}


def optimizer_section(value: Any) -> Any:
    """Return an optimizer's bare name, or border's `{"Adam": {"lr": 0.001}}`, as settings with a `name`."""
    if isinstance(value, str):
        return {"name": value}
    if isinstance(value, Mapping) and len(value) == 1:
        [(name, settings)] = value.items()
        if isinstance(settings, Mapping):
            return {"name": "adam" if str(name).lower() == "adameps" else name, **settings}
    return value


def read_text(kind: type, text: str) -> Any:
    """Return the `bool`, `int` or `float` that `text` spells. Raise `ValueError` with what was expected.

    An `int` that turns out to have a fraction comes back as a float, for the caller to refuse.
    """
    text = text.strip()
    if kind is bool:
        if text.lower() not in SWITCHES:
            raise ValueError("Input should be true or false")
        return SWITCHES[text.lower()]
    if kind is float:
        # There are no multiples here, where 3m could as well be metres, minutes or thousandths.
        if not re.fullmatch(NUMBER, text):
            raise ValueError("Input should be a number such as 0.5 or 3e-4, with no comma or unit")
        return float(text.replace("_", ""))
    found = re.fullmatch(WHOLE, text)
    if not found or re.fullmatch(DOTTED_THOUSANDS, text):
        raise ValueError("Input should be a whole number such as 2000000, 2_000_000, 2M, 500k or 1e6")
    amount = Decimal(found[1].replace("_", "")) * _MULTIPLES[found[2].lower()]
    return int(amount) if amount == int(amount) else float(amount)
