"""Functions that are written out for one class, since assignments compile and `setattr` does not."""

import itertools
import linecache
from collections.abc import Iterable
from typing import Any

_serials = itertools.count()


def static_method(parameters: str, statements: Iterable[str], **names: Any) -> Any:
    """Define a function whose source the compiler and tracebacks can find. `names` are its globals."""
    lines = [f"def generated({parameters}):\n", *(f"    {each}\n" for each in ("pass", *statements))]
    filename = f"<sandlot generated {next(_serials)}>"
    linecache.cache[filename] = (0, None, lines, filename)
    names |= {"_as_python": True, "__name__": __name__, "#lines": lines}  # anybody may clear the linecache
    exec(compile("".join(lines), filename, "exec"), names)
    return staticmethod(names["generated"])


def subclass(base: type, **members: Any) -> Any:
    """The compiler lays objects out by class, so each set of generated methods gets a class of its own."""
    return type(base.__name__, (base,), {**members, "__module__": __name__})
