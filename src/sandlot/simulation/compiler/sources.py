"""Finds the source of a function, and tells the world's own code from a library's."""

import ast
import functools
import linecache
import pickle
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.machinery import SourceFileLoader
from types import CodeType, FunctionType
from typing import TypeVar

N = TypeVar("N")


@dataclass
class Refusal(Exception):
    """Why something does not compile, and where."""

    reason: str
    filename: str = ""
    line: int = 0

    def __str__(self) -> str:
        text = linecache.getline(self.filename, self.line).strip()
        return f"{self.filename}:{self.line}: {self.reason}" + (f", in `{text}`" if text else "")


def is_ours(module: str | None) -> bool:
    """Whether a module is part of the lifecycle. The built-in worlds count as users' code."""
    return (module or "").startswith("sandlot.simulation")


def clone(tree: N) -> N:
    return pickle.loads(pickle.dumps(tree))  # several times faster than deepcopy


def definition(function: FunctionType) -> ast.FunctionDef:
    """Return a fresh syntax tree of exactly the code that Python would run."""
    code = function.__code__
    where = code.co_filename, code.co_firstlineno
    linecache.checkcache(code.co_filename)
    names = function.__globals__
    source = "".join(names.get("#lines") or linecache.getlines(code.co_filename, names))
    if not source:
        raise Refusal(f"the source of {code.co_name} is not in a file", *where)
    changed = Refusal(f"the file has changed since {code.co_name} was imported", *where)
    try:
        found = _definitions(source).get((code.co_name, code.co_firstlineno))
        # Other loaders (a notebook's, pytest's) compile in their own way, so there is nothing to compare.
        plain = isinstance(names.get("__loader__"), SourceFileLoader)
        if plain and not is_ours(function.__module__) and code not in _code_objects(source):
            raise changed
    except SyntaxError:
        raise changed from None
    if found is None:
        raise Refusal("it is no plain `def`", *where) if code.co_name == "<lambda>" else changed
    return clone(found)


@functools.lru_cache(64)
def _definitions(source: str) -> dict[tuple[str, int], ast.FunctionDef]:
    return {
        (node.name, min([node.lineno, *(part.lineno for part in node.decorator_list)])): node
        for node in _statements(ast.parse(source))
        if isinstance(node, ast.FunctionDef)
    }


def _statements(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.expr):
            yield child
            yield from _statements(child)


@functools.lru_cache(64)
def _code_objects(source: str) -> list[CodeType]:
    found = [compile(source, "", "exec", dont_inherit=True)]
    for code in found:
        found.extend(constant for constant in code.co_consts if isinstance(constant, CodeType))
    return found
