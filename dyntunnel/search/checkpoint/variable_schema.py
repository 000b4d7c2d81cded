"""The variables' names and values in a checkpoint's header, so that it can be read on its own."""

from ast import literal_eval
from typing import Any

from dyntunnel.problem.evaluation.evaluation_table import ColumnSchema
from dyntunnel.problem.space.encoding import VariableEncoding

#: A longer literal, such as a large array's, is not stored.
MAX_LITERAL_LENGTH = 1000


def encode_choices(variables: VariableEncoding | None) -> dict[str, Any]:
    """Return the header's "choices": each value's repr if that is a literal, and otherwise null."""
    if variables is None or not variables.choices:
        return {}
    choices = variables.choices.items()
    return {"choices": {str(i): [*map(_encode_literal, choice.values)] for i, choice in choices}}


def decode_schema(header: dict[str, Any]) -> ColumnSchema:
    entries = header["problem"].get("variables", [])
    # A named variable is [name, type]. A choice is the list of its values' descriptions.
    is_named = bool(entries) and all(
        isinstance(entry, list)
        and len(entry) == 2
        and (isinstance(entry[1], list) or entry[1] in ("whole", "real"))
        for entry in entries
    )
    names = [_decode_description(name) for name, _ in entries] if is_named else None
    types = [entry[1] for entry in entries] if is_named else entries
    choices = {}
    for index, descriptions in enumerate(types):
        if isinstance(descriptions, list):
            literals = header.get("choices", {}).get(str(index), [None] * len(descriptions))
            choices[index] = [
                _decode_description(literal or description)
                for literal, description in zip(literals, descriptions, strict=True)
            ]
    return ColumnSchema(
        names,
        frozenset(i for i, variable_type in enumerate(types) if variable_type == "whole"),
        choices,
    )


def _encode_literal(value: Any) -> str | None:
    text = repr(value)
    is_literal = len(text) <= MAX_LITERAL_LENGTH and repr(_decode_description(text)) == text
    return text if is_literal else None


def _decode_description(description: Any) -> Any:
    """Invert `Choice.described`. A function or other object is left as its name."""
    if isinstance(description, list):
        return tuple(map(_decode_description, description))
    try:
        return float(description) if description in ("inf", "-inf") else literal_eval(description)
    except ValueError, SyntaxError, TypeError:
        return description
