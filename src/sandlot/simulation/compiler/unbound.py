"""Makes a variable that was never assigned raise, as in Python. Numba would read it as zero."""

import ast
from typing import Any

from sandlot.simulation.compiler.syntax import assign, assigned_names, load, parameters

_EVERYTHING = None  # what is assigned after `return`, `raise`, `break` or `continue`
_SCOPES = (ast.Lambda, ast.FunctionDef, ast.ListComp, ast.GeneratorExp)


def guard_unbound(tree: ast.FunctionDef) -> None:
    """Give each variable that may be read too early a flag, and check the flag where it may be."""
    given = {*parameters(tree), *(each.arg for each in tree.args.kwonlyargs)}
    if tree.args.vararg:
        given.add(tree.args.vararg.arg)
    nodes = [node for statement in tree.body for node in _walk(statement)]
    variables = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    variables -= given | {node.target.id for node in nodes if isinstance(node, ast.NamedExpr)}
    doubtful: list[ast.Name] = []
    _follow(tree.body, set(), variables, doubtful)
    if doubtful:
        names = sorted({node.id for node in doubtful})
        flagger = _Flagger(set(names), {id(node) for node in doubtful})
        flagger.generic_visit(tree)
        tree.body[:0] = [ast.copy_location(_flag(name, False), tree) for name in names]


def _walk(node: ast.AST) -> Any:
    """Like `ast.walk`, but it stays out of inner scopes."""
    yield node
    if not isinstance(node, (*_SCOPES, ast.Raise)):
        for child in ast.iter_child_nodes(node):
            yield from _walk(child)


def _follow(block: list[ast.stmt], sure: Any, variables: set[str], doubtful: list[ast.Name]) -> Any:
    """Return the names that are surely assigned after `block`, and note reads of any that are not."""
    for statement in block:
        if sure is _EVERYTHING:
            break
        head: Any = getattr(statement, "test", None) or getattr(statement, "iter", None)
        head = head or getattr(statement, "subject", statement)
        changed = statement.target if isinstance(statement, ast.AugAssign) else None
        for node in _walk(head):
            if isinstance(node, ast.Name) and node.id in variables - sure:
                doubtful += [node] if isinstance(node.ctx, ast.Load) or node is changed else []
        if isinstance(statement, ast.If | ast.Match):
            if isinstance(statement, ast.If):
                blocks = [statement.body, statement.orelse]
            else:
                blocks = [[], *(case.body for case in statement.cases)]
            ends = [_follow(each, sure, variables, doubtful) for each in blocks]
            ends = [end for end in ends if end is not _EVERYTHING]
            sure = set.intersection(*ends) if ends else _EVERYTHING
        elif isinstance(statement, ast.For | ast.While):
            inside = sure | (assigned_names(statement.target) if isinstance(statement, ast.For) else set())
            _follow(statement.body, inside, variables, doubtful)
            _follow(statement.orelse, sure, variables, doubtful)
        elif isinstance(statement, ast.Return | ast.Raise | ast.Break | ast.Continue):
            sure = _EVERYTHING
        else:
            sure = sure | _stored(statement)
    return sure


def _stored(node: ast.AST) -> set[str]:
    if isinstance(node, ast.AnnAssign) and node.value is None:
        return set()
    return {each.id for each in _walk(node) if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)}


def _flag(name: str, value: bool) -> ast.stmt:
    return assign(f"{name}#assigned", ast.Constant(value))


def _checked(variable: ast.Name) -> ast.expr:
    arguments: list[ast.expr] = [load(f"{variable.id}#assigned"), load(variable.id)]
    return ast.copy_location(ast.Call(load("_assigned"), arguments, []), variable)


class _Flagger(ast.NodeTransformer):
    def __init__(self, names: set[str], reads: set[int]) -> None:
        self.names = names
        self.reads = reads

    def flags(self, node: ast.AST) -> list[ast.stmt]:
        return [ast.copy_location(_flag(name, True), node) for name in sorted(_stored(node) & self.names)]

    def visit_Name(self, node: ast.Name) -> ast.AST:
        return _checked(node) if id(node) in self.reads else node

    def visit_Assign(self, node: ast.AST) -> Any:
        return [self.generic_visit(node), *self.flags(node)]

    visit_AnnAssign = visit_Assign

    def visit_AugAssign(self, node: ast.AugAssign) -> Any:
        if not isinstance(node.target, ast.Name) or id(node.target) not in self.reads:
            return self.generic_visit(node)
        node.value = self.visit(node.value)
        return [ast.copy_location(ast.Expr(_checked(node.target)), node), node]

    def visit_For(self, node: ast.For) -> ast.AST:
        self.generic_visit(node)
        node.body[:0] = self.flags(node.target)
        return node
