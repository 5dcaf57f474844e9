"""Small helpers for reading and building syntax trees."""

import ast


def load(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def store(name: str) -> ast.Name:
    return ast.Name(name, ast.Store())


def assign(name: str, value: ast.expr) -> ast.Assign:
    return ast.Assign([store(name)], value)


def parameters(tree: ast.FunctionDef) -> list[str]:
    """The names of those that can be passed by position."""
    return [each.arg for each in (*tree.args.posonlyargs, *tree.args.args)]


def plain_arguments(names: list[str]) -> ast.arguments:
    return ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, [])


def assigned_names(tree: ast.AST) -> set[str]:
    return {
        node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
    }


def local_names(tree: ast.AST) -> set[str]:
    """Every name that is bound somewhere inside."""
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
        elif isinstance(node, ast.arg):
            names.add(node.arg)
        elif isinstance(node, ast.FunctionDef | ast.MatchAs) and node is not tree and node.name:
            names.add(node.name)
    return names


def located(source: str, at: ast.AST) -> list[ast.stmt]:
    """Parse generated statements, and give them the position of the code that they stand for."""
    module = ast.parse(source)
    for node in ast.walk(module):
        ast.copy_location(node, at)
    return module.body
