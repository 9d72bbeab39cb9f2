"""Reads the C++ in which wrapper.cpp gives sizes."""

import ast
import re
from collections.abc import Mapping

from slimtensor._core.expressions import Expression, Operation

_OPERATORS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Mod: "%"}
_FUNCTIONS = {"div_floor_integer": "/", "div_mod": "%", "min": "<", "max": ">"}
_MOST_LETTERS = 2000


def parse_list(text: str, names: Mapping[str, Expression]) -> list[Expression | None]:
    """Expressions between commas. One is None if it uses a name or an operation that is not known."""
    text = re.sub(r"static_cast<\w+>|\b(?:c10|std)::|(?<=\d)L+\b", "", text)
    try:
        tree = ast.parse(f"[{text}]" if len(text) < _MOST_LETTERS else "", mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []
    return [_convert(node, names, 0) for node in tree.elts] if isinstance(tree, ast.List) else []


def _convert(node: ast.expr, names: Mapping[str, Expression], depth: int) -> Expression | None:
    operator, operands = None, []
    match node:
        case ast.Constant(int(value)):
            return int(value)
        case ast.UnaryOp(ast.USub(), ast.Constant(int(value))):
            return -value
        case ast.Name(name):
            return names.get(name)
        case ast.Subscript(ast.Name(name), ast.Constant(int(index))):
            return names.get(f"{name}[{index}]")
        case ast.BinOp(ast.BinOp(ast.Constant(1.0), ast.Div(), ast.Constant(float(by))), ast.Mult(), left):
            operator, operands = "/" if by >= 1 and by.is_integer() else None, [left, ast.Constant(int(min(by, 2**62)))]
        case ast.BinOp(left, op, right):
            operator, operands = _OPERATORS.get(type(op)), [left, right]
        case ast.Call(ast.Name(name), [left, right]):
            operator, operands = _FUNCTIONS.get(name), [left, right]
    if operator is None or depth > 24:
        return None
    first, second = (_convert(operand, names, depth + 1) for operand in operands)
    return None if first is None or second is None else Operation(operator, first, second)
