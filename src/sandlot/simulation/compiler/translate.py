"""Rewrites a function's syntax tree into the part of Python that Numba compiles, with the same meaning."""

from __future__ import annotations

import ast
import inspect
import itertools
from typing import TYPE_CHECKING, Any

import numpy as np

from sandlot.simulation.compiler import library, loops
from sandlot.simulation.compiler.routine import Raised, Routine
from sandlot.simulation.compiler.scope import MISSING, Scope
from sandlot.simulation.compiler.sources import Refusal, clone
from sandlot.simulation.compiler.syntax import assign, load, local_names, parameters, store
from sandlot.simulation.compiler.unbound import guard_unbound
from sandlot.simulation.fields import NUMBER

if TYPE_CHECKING:
    from sandlot.simulation.compiler.program import Program

IN_PLACE = "+"  # marks the store that ends `a.b += c`
_UNSUPPORTED: dict[type, str] = {
    ast.AsyncFunctionDef: "`async`",
    ast.ClassDef: "a class definition",
    ast.Delete: "`del`",
    ast.Dict: "a dictionary",
    ast.DictComp: "a dictionary",
    ast.GeneratorExp: "a generator",
    ast.Global: "`global`",
    ast.Import: "`import`",
    ast.ImportFrom: "`import`",
    ast.JoinedStr: "an f-string",
    ast.Nonlocal: "`nonlocal`",
    ast.Set: "a set",
    ast.SetComp: "a set",
    ast.Try: "`try`",
    ast.With: "`with`",
    ast.Yield: "`yield`",
    ast.YieldFrom: "`yield`",
}
_DTYPES = {bool: np.bool_, int: np.int64, float: np.float64}
# A list made only to be passed to these can be a tuple, which needs no allocation.
_TAKE_TUPLES = (np.array, np.asarray, np.concatenate, np.hstack, np.vstack, np.stack, np.column_stack)


def translate(program: Program, routine: Routine, tree: ast.FunctionDef, bound: dict[str, Any]) -> None:
    """Fill in `routine` from `tree`. Raise `Refusal` at the first thing that cannot compile."""
    translator = Translator(Scope(program, routine, local_names(tree) - bound.keys(), bound), tree)
    if tree.args.kwarg:
        raise Refusal("it takes **keywords", routine.filename, tree.lineno)
    if not routine.ours:
        guard_unbound(tree)
        translator.scope.local |= local_names(tree) - bound.keys()
    tree.body = translator.block(tree.body)
    routine.tree = ast.fix_missing_locations(tree)


class Translator(ast.NodeTransformer):
    def __init__(self, scope: Scope, tree: ast.FunctionDef) -> None:
        self.scope = scope
        self.program = scope.program
        self.routine = scope.routine
        self.first_parameter = next(iter(parameters(tree)), "")
        self.temporaries = (f"temporary#{number}" for number in itertools.count())
        self._take_defaults(tree)

    def _take_defaults(self, tree: ast.FunctionDef) -> None:
        if any(tree.args.kw_defaults) or tree.args.defaults:
            signature = inspect.signature(self.routine.function, follow_wrapped=False)
            for name, parameter in signature.parameters.items():
                if parameter.default is not parameter.empty:
                    shown = f"the default of {name}"
                    self.routine.defaults[name] = self.scope.name_for(parameter.default, shown).id

    def visit(self, node: ast.AST) -> Any:
        try:
            if type(node) in _UNSUPPORTED:
                raise Refusal(f"it uses {_UNSUPPORTED[type(node)]}")
            result = super().visit(node)
        except Refusal as refusal:
            if not refusal.line:
                refusal.filename, refusal.line = self.routine.filename, getattr(node, "lineno", 0)
            raise
        for new in result if isinstance(result, list) else [result]:
            if not hasattr(new, "lineno"):
                ast.copy_location(new, node)
        return result

    def block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        results = map(self.visit, statements)
        return [new for each in results for new in (each if isinstance(each, list) else [each])] or [
            ast.Pass()
        ]

    def call(self, function: Any, *arguments: ast.expr) -> ast.Call:
        """Call one of our own functions with arguments that are translated already."""
        return ast.Call(self.scope.define(self.program.routine(function)), list(arguments), [])

    # Names

    def constant(self, node: ast.expr) -> ast.expr | None:
        if (value := self.scope.value(node)) is MISSING:
            return None
        if value is None or type(value) in (bool, int, float):
            return ast.Constant(value)
        return self.scope.name_for(value, ast.unparse(node))

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return self.constant(node) or node

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        if isinstance(node.ctx, ast.Store):
            return self.field_store(self.owner(node), node.attr)
        if known := self.constant(node):
            return known
        if isinstance(node.value, ast.Call) and self.scope.value(node.value.func) is super:
            arguments = node.value.args
            owner = (
                self.scope.value(arguments[0])
                if arguments
                else self.routine.cells()["__class__"].cell_contents
            )
            name = self.program.use_inherited(owner, self.mangle(node.attr))
            return ast.Attribute(arguments[1] if arguments else load(self.first_parameter), name, ast.Load())
        return ast.Attribute(self.visit(node.value), self.program.use(self.mangle(node.attr)), ast.Load())

    def owner(self, node: ast.Attribute) -> ast.expr:
        if self.scope.look_up(node.value):
            raise Refusal(f"it changes {ast.unparse(node)}, which all copies share")
        return self.visit(node.value)

    def field_store(self, owner: ast.expr, name: str, mark: str = "") -> ast.expr:
        """`owner["name"] = value`: unlike an attribute store, that shows its value's type to the typing."""
        name = self.program.use(self.mangle(name), stored=True)
        return ast.Subscript(owner, ast.Constant(mark + name), ast.Store())

    def mangle(self, name: str) -> str:
        path = self.routine.function.__code__.co_qualname.split(".")
        private = name.startswith("__") and not name.endswith("__") and len(path) > 1
        return f"_{path[-2].lstrip('_')}{name}" if private else name

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        if isinstance(node.ctx, ast.Store) and self.scope.look_up(node.value):
            raise Refusal(f"it changes {ast.unparse(node.value)}, which all copies share")
        if known := self.constant(node):
            return known
        if isinstance(node.slice, ast.Call) and self.scope.value(node.slice.func) is tuple:
            node.value = self.visit(node.value)
            node.slice = self.call(library.index_into, clone(node.value), *map(self.visit, node.slice.args))
            return node
        if isinstance(node.value, ast.Dict) and None not in node.value.keys:
            parts: Any = (node.value.keys, node.value.values)
            keys, values = (self.visit(ast.Tuple(part, ast.Load())) for part in parts)
            return self.call(library.look_up, keys, values, self.visit(node.slice))
        self.generic_visit(node)
        if not self.routine.ours:
            node.slice = self.index(node.slice)
        return node

    def index(self, node: ast.expr) -> ast.expr:
        """Numba cannot index with a variable that may hold None, even once that is ruled out."""
        if isinstance(node, ast.Tuple):
            return ast.Tuple([self.index(each) for each in node.elts], ast.Load())
        variable = isinstance(node, ast.Attribute) or (
            isinstance(node, ast.Name) and node.id in self.scope.local
        )
        return self.call(library.present, node) if variable else node

    # Expressions

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        exponent = node.right
        negative = (
            isinstance(exponent, ast.Constant) and isinstance(exponent.value, int) and exponent.value < 0
        )
        if isinstance(node.op, ast.Pow) and (negative or isinstance(getattr(exponent, "op", None), ast.USub)):
            node.left = ast.BinOp(node.left, ast.Mult(), ast.Constant(1.0))  # as 2 ** -1 is a float
        return node

    def visit_NamedExpr(self, node: ast.NamedExpr) -> ast.AST:
        """Numba loses the value of `(a := b)` unless it comes out of a branch."""
        self.generic_visit(node)
        node.value = ast.IfExp(self.scope.define(True), node.value, clone(node.value))
        return node

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        last = node.comparators[-1]
        if isinstance(node.ops[-1], ast.In | ast.NotIn) and isinstance(last, ast.List | ast.Set):
            node.comparators[-1] = ast.copy_location(ast.Tuple(last.elts, ast.Load()), last)
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        function = self.scope.value(node.func)
        if function is isinstance:
            return self.type_test(node)
        if any(keyword.arg is None for keyword in node.keywords):
            raise Refusal("it passes **keywords")
        if reduction := loops.reduction(function, node, self.scope.local):
            tree, arguments = reduction
            lifted = self.program.lift(self.routine, tree, self.scope.bound)
            return ast.Call(self.scope.define(lifted), [self.visit(each) for each in arguments], [])
        if (name := getattr(node.func, "attr", "")) in library.ALONG_AXIS and node.keywords:
            subjects = node.args if function is getattr(np, name) else [node.func.value, *node.args]  # type: ignore[attr-defined]
            if len(subjects) == 1 and [keyword.arg for keyword in node.keywords] == ["axis"]:
                return self.call(
                    library.ALONG_AXIS[name], *map(self.visit, (*subjects, node.keywords[0].value))
                )
        first = node.args[0] if node.args else None
        if isinstance(first, ast.List) and first.elts and any(function is each for each in _TAKE_TUPLES):
            node.args[0] = _as_tuple(first)
        if isinstance(first, ast.GeneratorExp):
            node.args[0] = ast.copy_location(ast.ListComp(first.elt, first.generators), first)
        if function is list and first and len(node.args) == 1:  # Numba's takes fewer kinds of iterable
            name = next(self.temporaries)
            return ast.ListComp(load(name), [ast.comprehension(store(name), self.visit(node.args[0]), [], 0)])
        self.generic_visit(node)
        for argument in (*node.args, *(keyword.value for keyword in node.keywords)):
            if isinstance(argument, ast.Name) and type(self.routine.names.get(argument.id)) is type:
                cls = self.routine.names[argument.id]
                self.routine.names[argument.id] = _DTYPES.get(cls, cls)
        return node

    def type_test(self, node: ast.Call) -> ast.Call:
        """Leave `isinstance(x, classes)` for when the types of the arguments are known."""
        classes = self.classes(node.args[1])
        name = self.scope.define(classes)
        self.routine.shown[name.id] = (
            "isinstance for this value; it is decided only for a function's arguments"
        )
        return ast.Call(load("isinstance"), [self.visit(node.args[0]), name], [])

    def classes(self, node: ast.expr) -> tuple[type, ...]:
        if isinstance(node, ast.Tuple | ast.BinOp):
            parts = node.elts if isinstance(node, ast.Tuple) else (node.left, node.right)
            return tuple(cls for part in parts for cls in self.classes(part))
        if (value := self.scope.value(node)) is MISSING:
            raise Refusal("isinstance needs classes that are named outright")
        return value if isinstance(value, tuple) else (value,)

    # Statements

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        if node.decorator_list:
            raise Refusal("it decorates an inner function")
        node.returns = None
        return self.generic_visit(node)

    def visit_arg(self, node: ast.arg) -> ast.AST:
        return ast.arg(node.arg)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        return self.generic_visit(ast.Assign([node.target], node.value)) if node.value else ast.Pass()

    def visit_AugAssign(self, node: ast.AugAssign) -> Any:
        fresh = self.routine.ours or isinstance(node.value, ast.BinOp | ast.Constant)
        operand = self.visit(node.value) if fresh else self.call(library.unshared, self.visit(node.value))
        if not isinstance(node.target, ast.Attribute):
            return ast.AugAssign(self.visit(node.target), node.op, operand)
        owner, value, name = next(self.temporaries), next(self.temporaries), node.target.attr
        return [
            assign(owner, self.owner(node.target)),
            assign(value, ast.Attribute(load(owner), self.mangle(name), ast.Load())),
            ast.AugAssign(store(value), node.op, operand),
            ast.Assign([self.field_store(load(owner), name, IN_PLACE)], load(value)),
        ]

    def visit_If(self, node: ast.If) -> Any:
        # Code behind a switch that is off, such as `if DRAW:`, need not compile.
        test = node.test
        first = test.values[0] if isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And) else test
        switch = self.scope.value(first)
        if (switch is None or isinstance(switch, NUMBER)) and (first is test or not switch):
            return self.block(node.body if switch else node.orelse)
        return self.generic_visit(node)

    def visit_Match(self, node: ast.Match) -> Any:
        subject = next(self.temporaries)
        self.scope.local.add(subject)
        return self.block(
            [
                ast.fix_missing_locations(ast.copy_location(each, node))
                for each in loops.match_as_ifs(node, subject)
            ]
        )

    def visit_For(self, node: ast.For) -> Any:
        # The agents of an arena are of several types, so each class gets its own copy of the loop.
        if self.routine.ours and (by_declaration := loops.by_declaration(node, self.program.declarations)):
            return self.block(by_declaration)
        if unrolled := loops.unroll(node, self.temporaries):
            self.scope.local |= {name for each in unrolled for name in local_names(each)}
            return self.block(unrolled)
        return self.generic_visit(node)

    def visit_Assert(self, node: ast.Assert) -> Any:
        error = ast.Call(load("AssertionError"), [node.msg] if node.msg else [], [])
        return ast.If(self.visit(node.test), [ast.Pass()], [self.visit_Raise(ast.Raise(error))])

    def visit_Raise(self, node: ast.Raise) -> ast.stmt:
        """The exception is built in Python, from the variables, so any expression can make its message."""
        if node.exc is None:
            raise Refusal("it uses a bare `raise`")
        return ast.Raise(ast.Call(self.scope.define(Raised), self.hand_over(node.exc), []))

    def visit_Expr(self, node: ast.Expr) -> Any:
        match node.value:
            case ast.Call(ast.Attribute(attr=name)) if name in library.IN_PYTHON:
                return ast.Expr(self.call(library.run_in_python, *self.hand_over(node.value)))
            # Cameras leave text out, so what makes it need not compile. Only a canvas has `_skip_text`.
            case ast.Call(ast.Attribute(ast.Name(name) as owner, "text")):
                if name == "canvas" or self.routine.function.__name__ == "draw":
                    skip = ast.Call(ast.Attribute(owner, "_skip_text", ast.Load()), [], [])
                    node.value = ast.copy_location(skip, node)
        return self.generic_visit(node)

    def hand_over(self, expression: ast.expr) -> list[ast.expr]:
        """The arguments by which Python finds an expression, and the variables to evaluate it with."""
        read = {each.id for each in ast.walk(expression) if isinstance(each, ast.Name)}
        variables = sorted((read - local_names(expression)) & self.scope.local)
        self.routine.for_python.append((expression, variables))
        where = self.routine.number, len(self.routine.for_python) - 1
        return [*map(ast.Constant, where), *map(load, variables)]


def _as_tuple(node: ast.expr) -> ast.expr:
    if not isinstance(node, ast.List):
        return node
    return ast.copy_location(ast.Tuple([_as_tuple(each) for each in node.elts], ast.Load()), node)
