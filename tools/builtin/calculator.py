"""The calculator: a walk over the syntax tree, in exact fractions."""

import ast
import decimal
import operator
from collections.abc import Callable
from fractions import Fraction

from ..definition import tool

MAX_CHARS = 2_000
MAX_DEPTH = 50
MAX_DIGITS = 1_000
MAX_BITS = 3_322  # MAX_DIGITS in base two.
SHOWN_DIGITS = 20
NOT_ALLOWED = "only numbers, + - * / // % ** and parentheses are allowed"
TOO_LARGE = f"a number would have more than {MAX_DIGITS:,} digits"


def _to_decimal(number: Fraction, digits: int = 60) -> decimal.Decimal:
    return decimal.Context(prec=digits).divide(number.numerator, number.denominator)


def _bits(number: Fraction) -> int:
    return max(number.numerator.bit_length(), number.denominator.bit_length())


def _power(base: Fraction, exponent: Fraction) -> Fraction:
    if exponent.denominator == 1 and (_bits(base) - 1) * abs(exponent) <= MAX_BITS:
        return base**exponent.numerator
    context = decimal.Context(prec=60, Emax=MAX_DIGITS, Emin=-MAX_DIGITS)
    try:
        return Fraction(context.power(_to_decimal(base), _to_decimal(exponent)))
    except decimal.InvalidOperation:
        raise ValueError("the result is not a real number") from None
    except (decimal.Overflow, OverflowError):
        raise ValueError(TOO_LARGE) from None


OPERATORS: dict[type[ast.AST], Callable[..., Fraction | int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: _power,
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
}


def _evaluate(node: ast.expr, source: str, depth: int = 0) -> Fraction:
    if depth > MAX_DEPTH:
        raise ValueError(f"the expression nests more than {MAX_DEPTH} deep")
    match node:
        case ast.Constant(value=int(whole)) if not isinstance(whole, bool):
            value = Fraction(whole)
        case ast.Constant(value=float()):
            # The digits as written, not the nearest binary float.
            written = decimal.Decimal(source[node.col_offset : node.end_col_offset])
            if abs(written.adjusted()) > MAX_DIGITS:
                raise ValueError(TOO_LARGE)
            value = Fraction(written)
        case ast.UnaryOp(op, operand) if type(op) in OPERATORS:
            value = Fraction(OPERATORS[type(op)](_evaluate(operand, source, depth + 1)))
        case ast.BinOp():
            chain = []  # A long sum is a deep tree, but nobody would call it nested.
            while isinstance(node, ast.BinOp):
                chain.append(node)
                node = node.left
            value = _evaluate(node, source, depth + 1)
            for link in reversed(chain):
                if type(link.op) not in OPERATORS:
                    raise ValueError(NOT_ALLOWED)
                value = _bounded(Fraction(OPERATORS[type(link.op)](value, _evaluate(link.right, source, depth + 1))))
        case _:
            raise ValueError(NOT_ALLOWED)
    return _bounded(value)


def _bounded(value: Fraction) -> Fraction:
    if abs(value) >= 10**MAX_DIGITS:
        raise ValueError(TOO_LARGE)
    return value if _bits(value) <= 2 * MAX_BITS else Fraction(_to_decimal(value))


@tool(idempotent=True)
def calculator(expression: str) -> str:
    """Work out an arithmetic expression exactly.

    Args:
        expression: Numbers, + - * / // % ** and parentheses, such as (12.5 + 3) * 0.17
    """
    if len(expression) > MAX_CHARS:
        raise ValueError(f"the expression is longer than {MAX_CHARS:,} characters")
    if "#" in expression:  # Python would drop the rest as a comment.
        raise ValueError(NOT_ALLOWED)
    source = " ".join(expression.split())
    try:
        value = _evaluate(ast.parse(source, mode="eval").body, source)
    except SyntaxError as error:
        raise ValueError(f"not an arithmetic expression: {error.msg}") from None
    except (RecursionError, MemoryError):
        raise ValueError("the expression nests too deeply") from None
    except decimal.InvalidOperation:
        raise ValueError(TOO_LARGE) from None
    except ZeroDivisionError:
        raise ValueError("division by zero") from None
    if value.denominator == 1:
        return str(value.numerator)
    rounded = _to_decimal(value, SHOWN_DIGITS + len(str(abs(int(value)))))
    return f"{rounded:f}".rstrip("0").rstrip(".") if rounded.adjusted() > -SHOWN_DIGITS else str(rounded)
