"""Rewrites for loops over things of several types, for `match`, and for calls such as `sum` and `min`."""

import ast
from collections.abc import Iterator
from typing import Any

from sandlot.simulation.compiler.sources import Refusal, clone
from sandlot.simulation.compiler.syntax import assign, load, local_names, located, plain_arguments

# Before the loop, inside it, and after it.
_BEST = (
    "_best = None; _best_key = None",
    "if _best_key is None or _key {} _best_key: _best = _item; _best_key = _key",
    "if _best_key is None: {}\nreturn _present(_best)",
)
_NAMES = {"_best", "_best_key", "_each", "_extra", "_item", "_key", "_over", "_total"}
_REDUCTIONS = {
    sum: ("_total = _extra", "_total = _total + _item", "return _total"),
    any: ("pass", "if _item: return True", "return False"),
    all: ("pass", "if not _item: return False", "return True"),
    next: ("pass", "return _item", "{}"),
    min: (_BEST[0], _BEST[1].format("<"), _BEST[2]),
    max: (_BEST[0], _BEST[1].format(">"), _BEST[2]),
}


def by_declaration(node: ast.For, names: list[str]) -> list[ast.stmt]:
    """Split a loop over `arena._everyone` or `arena._all_agents` into one part for each `Agents`."""
    over = node.iter
    if not (isinstance(over, ast.Attribute) and over.attr in ("_everyone", "_all_agents")):
        return []
    parts: list[ast.stmt] = []
    for name in names:
        part, agents = clone(node), ast.Attribute(clone(over.value), name, ast.Load())
        if over.attr == "_everyone":
            part.iter = ast.Attribute(agents, "_slots", ast.Load())
            parts.append(part)
        else:
            parts += [ast.copy_location(ast.Assign([part.target], agents), node), *part.body]
    return parts


def unroll(node: ast.For, temporaries: Iterator[str]) -> list[ast.stmt]:
    """Write out a loop over `(a, b)` once for each, so that they may differ in type."""
    if not isinstance(node.iter, ast.Tuple | ast.List) or node.orelse or _leaves_loop(node.body):
        return []
    if not all(isinstance(each, ast.Name | ast.Attribute) for each in node.iter.elts):
        return []
    names = [next(temporaries) for _ in node.iter.elts]
    parts: list[ast.stmt] = [assign(name, each) for name, each in zip(names, node.iter.elts, strict=True)]
    for name in names:
        parts += [ast.Assign([clone(node.target)], load(name)), *clone(node.body)]
    return [part if hasattr(part, "lineno") else ast.copy_location(part, node) for part in parts]


def _leaves_loop(nodes: Any) -> bool:
    return any(
        isinstance(node, ast.Break | ast.Continue)
        or _leaves_loop(node.orelse if isinstance(node, ast.For | ast.While) else ast.iter_child_nodes(node))
        for node in nodes
    )


def reduction(
    function: Any, call: ast.Call, local: set[str]
) -> tuple[ast.FunctionDef, list[ast.expr]] | None:
    """Turn a call such as `any(f(x) for x in xs)` into a function with a loop, and its arguments."""
    if not (call.args and any(function is each for each in _REDUCTIONS)):
        return None
    options = {keyword.arg: keyword.value for keyword in call.keywords}
    source, *rest = call.args
    if function is next and not isinstance(source, ast.GeneratorExp):
        return None
    if rest and function not in (sum, next):
        if "key" not in options:
            return None
        source, rest = ast.Tuple(call.args, ast.Load()), []
    extra = rest[0] if rest else options.get("start") or options.get("default")
    # `any` stops early, but not the list that it is given.
    if isinstance(source, ast.GeneratorExp) or (
        isinstance(source, ast.ListComp) and function not in (any, all)
    ):
        item, generators = source.elt, source.generators
    else:
        item, generators = load("_each"), [ast.comprehension(ast.Name("_each", ast.Store()), source, [], 0)]
    over, generators[0].iter = generators[0].iter, load("_over")

    before, inside, after = _REDUCTIONS[function]
    empty = "return _extra" if extra else f"raise ValueError('{function.__name__}() got no items')"
    body = [assign("_item", item), *_key(options.get("key")), *located(inside, call)]
    for generator in reversed(generators):
        for condition in reversed(generator.ifs):
            body = [ast.If(condition, body, [])]
        body = [ast.For(generator.target, generator.iter, body, [])]

    tree: Any = located(f"def {function.__name__}(): pass", call)[0]
    tree.body = [*located(before, call), *body, *located(after.format(empty), call)]
    read = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    free = sorted((read - local_names(tree) - _NAMES) & local)
    tree.args = plain_arguments(["_over", "_extra", *free])
    for node in ast.walk(tree):  # so that a reduction inside this one can read these variables
        for field in ("id", "arg"):
            if getattr(node, field, None) in _NAMES:
                setattr(node, field, f"{getattr(node, field)}_{call.lineno}_{call.col_offset}")
    return ast.fix_missing_locations(tree), [over, extra or ast.Constant(0), *map(load, free)]


def match_as_ifs(node: ast.Match, subject: str) -> list[ast.stmt]:
    rest: list[ast.stmt] = []
    for case in reversed(node.cases):
        test = _matches(case.pattern, subject)
        rest = [ast.If(ast.BoolOp(ast.And(), [test, case.guard]) if case.guard else test, case.body, rest)]
    return [assign(subject, node.subject), *rest]


def _matches(pattern: ast.pattern, subject: str) -> ast.expr:
    match pattern:
        case ast.MatchValue(value):
            return ast.Compare(load(subject), [ast.Eq()], [value])
        case ast.MatchSingleton(constant):
            return ast.Compare(load(subject), [ast.Is()], [ast.Constant(constant)])
        case ast.MatchOr(patterns):
            return ast.BoolOp(ast.Or(), [_matches(each, subject) for each in patterns])
        case ast.MatchAs(None, None):
            return ast.Constant(True)
    raise Refusal("it matches on more than values")


def _key(key: ast.expr | None) -> list[ast.stmt]:
    if isinstance(key, ast.Lambda):
        # Renamed, so that it cannot hide a variable that the loop uses.
        for node in ast.walk(key.body):
            if isinstance(node, ast.Name) and node.id == key.args.args[0].arg:
                node.id = "_item"
        return [assign("_key", key.body)]
    return [assign("_key", ast.Call(key, [load("_item")], []) if key else load("_item"))]
