"""JMESPath, checked when a tool is registered."""

from typing import Any

import jmespath
from jmespath.exceptions import JMESPathError
from jmespath.functions import Functions
from jmespath.parser import ParsedResult

from app.core.errors import Invalid


class Failed(Exception):
    """An expression does not fit the value that it was given."""


def compile_expression(field: str, text: str | None) -> ParsedResult | None:
    if text is None:
        return None
    try:
        expression = jmespath.compile(text)
        _check_functions(field, expression.parsed)
    except (JMESPathError, RecursionError, ValueError) as error:
        position = getattr(error, "lex_position", None)
        where = "" if position is None else f" (at character {position + 1})"
        raise Invalid(field, f"is not valid JMESPath{where}; a number is written in backticks, as `100`") from None
    return expression


def evaluate(expression: ParsedResult, value: Any) -> Any:
    try:
        return expression.search(value)
    except (ArithmeticError, RecursionError, TypeError, ValueError):
        raise Failed from None


def _check_functions(field: str, node: Any) -> None:
    """The library looks a function up only when it is called."""
    if not isinstance(node, dict):
        return
    if node["type"] == "function_expression":
        function = Functions.FUNCTION_TABLE.get(node["value"])
        if function is None:
            raise Invalid(field, "calls a function that JMESPath does not have")
        signature, given = function["signature"], len(node["children"])
        if given < len(signature) or (given > len(signature) and not signature[-1].get("variadic")):
            raise Invalid(field, "calls a function with the wrong number of arguments")
    for child in node["children"]:
        _check_functions(field, child)
