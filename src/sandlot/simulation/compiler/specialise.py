"""Makes a plain function of a routine for one call: its arguments in that order, of those types."""

import ast
import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sandlot.simulation.compiler.routine import Routine
from sandlot.simulation.compiler.sources import Refusal, clone
from sandlot.simulation.compiler.syntax import assign, assigned_names, load, plain_arguments


@dataclass(frozen=True)
class Known:
    """What is known of an argument when compiling."""

    cls: type | None  # the class that it would have in Python, if that is certain
    ndim: int | None = None


def specialise(routine: Routine, arguments: Sequence[Known], keywords: Sequence[str]) -> ast.FunctionDef:
    """The last of `arguments` are passed by the names in `keywords`. Tests on their types are decided."""
    tree = clone(routine.tree)
    places = list(range(len(arguments)))
    split = len(places) - len(keywords)
    try:
        bound = _signature(tree, routine).bind(
            *places[:split], **dict(zip(keywords, places[split:], strict=True))
        )
    except TypeError as error:
        raise Refusal(f"the call of {tree.name} is wrong: {error}") from None

    names = [f"_argument_{place}" for place in places]
    known = dict(zip(names, arguments, strict=True))
    prologue: list[ast.stmt] = []
    packed: dict[str, list[str]] = {}
    for name, parameter in bound.signature.parameters.items():
        if parameter.kind is parameter.VAR_POSITIONAL:
            packed[name] = [names[place] for place in bound.arguments.get(name, ())]
            prologue.append(assign(name, ast.Tuple([load(each) for each in packed[name]], ast.Load())))
        elif name in bound.arguments:
            place = bound.arguments[name]
            names[place], known[name] = name, arguments[place]
        else:
            value = routine.names[routine.defaults[name]]
            prologue.append(assign(name, load(routine.defaults[name])))
            known[name] = Known(type(value), value.ndim if isinstance(value, np.ndarray) else None)
    for name in assigned_names(tree):
        known.pop(name, None)
        packed.pop(name, None)

    _Folder(routine.names, known, packed).generic_visit(tree)
    tree.args, tree.decorator_list, tree.returns = plain_arguments(names), [], None
    tree.body[:0] = prologue
    return ast.fix_missing_locations(tree)


def _signature(tree: ast.FunctionDef, routine: Routine) -> inspect.Signature:
    kinds = inspect.Parameter
    groups = (
        (tree.args.posonlyargs, kinds.POSITIONAL_ONLY),
        (tree.args.args, kinds.POSITIONAL_OR_KEYWORD),
        ([tree.args.vararg] if tree.args.vararg else [], kinds.VAR_POSITIONAL),
        (tree.args.kwonlyargs, kinds.KEYWORD_ONLY),
    )
    return inspect.Signature(
        [
            inspect.Parameter(each.arg, kind, default=routine.defaults.get(each.arg, kinds.empty))
            for group, kind in groups
            for each in group
        ]
    )


class _Folder(ast.NodeTransformer):
    """Drops the branches that these types rule out: Numba would try to compile them too."""

    def __init__(self, names: dict[str, Any], known: dict[str, Known], packed: dict[str, list[str]]) -> None:
        self.names = names
        self.known = known
        self.packed = packed

    def about(self, node: ast.expr) -> Known:
        return self.known.get(node.id, Known(None)) if isinstance(node, ast.Name) else Known(None)

    def decide(self, node: ast.expr) -> bool | None:
        match node:
            case ast.Call(ast.Name("isinstance"), [subject, ast.Name(classes)]) if cls := self.about(
                subject
            ).cls:
                return issubclass(cls, self.names[classes])
            case ast.Compare(subject, [ast.Is() | ast.IsNot() as op], [ast.Constant(None)]):
                cls = self.about(subject).cls
                return None if cls is None else (cls is type(None)) == isinstance(op, ast.Is)
            case ast.Compare(
                ast.Attribute(subject, "ndim"), [ast.Eq() | ast.NotEq() as op], [ast.Constant(count)]
            ):
                ndim = self.about(subject).ndim
                return None if ndim is None else (ndim == count) == isinstance(op, ast.Eq)
            case ast.UnaryOp(ast.Not(), operand):
                answer = self.decide(operand)
                return None if answer is None else not answer
            case ast.BoolOp(op, values):
                deciding = isinstance(op, ast.Or)
                for value in values:
                    if (answer := self.decide(value)) in (None, deciding):
                        return answer
                return not deciding
        return None

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.Lambda | ast.FunctionDef | ast.ListComp):
            return node  # their own variables may hide the arguments
        if isinstance(node, ast.expr) and (answer := self.decide(node)) is not None:
            return ast.copy_location(ast.Constant(answer), node)
        if isinstance(node, ast.If | ast.IfExp) and (answer := self.decide(node.test)) is not None:
            kept = node.body if answer else node.orelse
            return self.block(kept) if isinstance(kept, list) else self.visit(kept)
        return super().visit(node)

    def block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        return self.generic_visit(ast.Module([ast.Pass(), *statements], [])).body  # type: ignore[attr-defined]

    def visit_For(self, node: ast.For) -> Any:
        """Write out a loop over `*args`, whose types differ."""
        match node:
            case ast.For(ast.Name(name), ast.Name(over), body, []) if over in self.packed:
                inside = [each for statement in body for each in ast.walk(statement)]
                leaves = any(isinstance(each, ast.Break | ast.Continue) for each in inside)
                if not leaves and name not in assigned_names(ast.Module(body, [])):
                    parts: list[ast.stmt] = [ast.Pass()]
                    for argument in self.packed[over]:
                        self.known[name] = self.known[argument]
                        parts += [assign(name, load(argument)), *self.block(clone(body))]
                    self.known.pop(name, None)
                    return parts
        return self.generic_visit(node)
