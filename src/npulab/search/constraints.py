"""Conditions on a point, such as `dataflow.l2_size >= 2 * KiB * dataflow.pes`.

Python's parser reads them, and a few operators are interpreted here. Nothing is ever executed.
"""

import ast
import operator
from collections.abc import Callable, Collection, Mapping
from typing import Any

from npulab.errors import InputError, suggest

Term = Callable[[Mapping[str, Any]], Any]

MAX_LENGTH = 500
_CONSTANTS = {"true": True, "false": False, "kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30}
_ARITHMETIC: dict[type, Callable[[float, float], float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
_COMPARISONS: dict[type, Callable[[Any, Any], bool]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_MEND = "compare chip keys, numbers and 'text' with + - * / // % < <= == != >= > and or not"


def _number(value: Any) -> float:
    return float(value or 0)  # an unset size counts as none at all


def _chain(operands: list[Term], tests: list[Callable[[Any, Any], bool]]) -> Term:
    def holds(point: Mapping[str, Any]) -> bool:
        values = [0 if (value := each(point)) is None else value for each in operands]
        return all(test(*pair) for test, *pair in zip(tests, values, values[1:], strict=False))

    return holds


def _term(node: ast.expr, keys: Collection[str]) -> Term:
    match node:
        case ast.Constant(value=int() | float() | str() as value):
            return lambda point: value
        case ast.Name() | ast.Attribute():
            key = ast.unparse(node).lower()
            if key in _CONSTANTS:
                return lambda point: _CONSTANTS[key]
            if key not in keys:
                raise InputError(f"there is no chip key '{key}'", mend=suggest(key, keys))
            return operator.itemgetter(key)
        case ast.BinOp() if type(node.op) in _ARITHMETIC:
            left, right = _term(node.left, keys), _term(node.right, keys)
            apply = _ARITHMETIC[type(node.op)]
            return lambda point: apply(_number(left(point)), _number(right(point)))
        case ast.Compare() if all(type(each) in _COMPARISONS for each in node.ops):
            operands = [_term(each, keys) for each in (node.left, *node.comparators)]
            return _chain(operands, [_COMPARISONS[type(each)] for each in node.ops])
        case ast.BoolOp():
            terms = [_term(each, keys) for each in node.values]
            join = all if isinstance(node.op, ast.And) else any
            return lambda point: join(each(point) for each in terms)
        case ast.UnaryOp(op=ast.Not()):
            inner = _term(node.operand, keys)
            return lambda point: not inner(point)
    raise InputError(f"'{ast.unparse(node)}' is not allowed", mend=_MEND)


def constraint(text: str, keys: Collection[str]) -> Callable[[Mapping[str, Any]], bool]:
    """A test of a point's values, by key. Raises InputError for a condition that means nothing."""
    place = f"where '{text[:80]}'"
    if len(text) > MAX_LENGTH:
        raise InputError(f"it is over {MAX_LENGTH} characters", place=place, mend="split it")
    try:
        term = _term(ast.parse(text.strip(), mode="eval").body, keys)
    except InputError as error:
        raise error.within(None, place) from error
    except (SyntaxError, ValueError, RecursionError) as error:
        mend = f"{_MEND}; write a size like 2 * MiB"
        raise InputError("this is not a condition", place=place, mend=mend) from error

    def holds(point: Mapping[str, Any]) -> bool:
        try:
            return bool(term(point))
        except (TypeError, ValueError, ArithmeticError, KeyError) as error:
            raise InputError(
                f"it cannot be worked out: {error}", place=place, mend=_MEND
            ) from error

    return holds
