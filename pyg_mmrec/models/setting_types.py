"""The types of settings, which convert text from the command line and check bounds."""

import json
import math
from dataclasses import dataclass
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pyg_mmrec.errors import InputError


@dataclass(frozen=True)
class _Bounds:
    allows_zero: bool
    maximum: float = math.inf


PositiveInt = Annotated[int, _Bounds(allows_zero=False)]
NonNegativeInt = Annotated[int, _Bounds(allows_zero=True)]
PositiveFloat = Annotated[float, _Bounds(allows_zero=False)]
NonNegativeFloat = Annotated[float, _Bounds(allows_zero=True)]
Fraction = Annotated[float, _Bounds(allows_zero=True, maximum=1)]
PositiveFraction = Annotated[float, _Bounds(allows_zero=False, maximum=1)]

_TYPE_NAMES = {bool: "true or false", int: "an integer", float: "a number"}


@dataclass(frozen=True)
class SearchRange:
    """The closed interval that tuning draws a setting from.

    Two integers give integer values. With `log`, draws are uniform in the logarithm.
    """

    low: float
    high: float
    log: bool = False


def convert_setting(name: str, value: Any, annotation: Any) -> Any:
    """`value` as the type `annotation`. Text is parsed, so both interfaces agree."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    text = str(value).strip()
    if origin in (Union, UnionType):
        if NoneType in arguments and text.lower() == "none":
            return None
        return _convert_union(name, value, [a for a in arguments if a is not NoneType])
    if origin is Annotated:
        value = convert_setting(name, value, arguments[0])
        if isinstance(arguments[1], _Bounds):
            _check_bounds(name, value, arguments[1])
        return value
    if origin is Literal:
        choices = {str(choice).lower(): choice for choice in arguments}
        if text.lower() not in choices:
            raise InputError(
                f"unknown {name} '{text}': choose from {', '.join(choices)}"
            )
        return choices[text.lower()]
    if (container := origin or annotation) in (list, tuple):
        parts = value
        if not isinstance(value, list | tuple):
            parts = filter(str.strip, text.strip("[]()").split(","))
        types = [a for a in arguments if a is not Ellipsis] or [int | float | str]
        return container(
            convert_setting(name, part, types[min(index, len(types) - 1)])
            for index, part in enumerate(parts)
        )
    if annotation is str:
        return text
    if annotation in _TYPE_NAMES:
        try:
            if annotation is bool:
                return {"true": True, "false": False}[text.lower()]
            return annotation(text)
        except (KeyError, ValueError):
            expected = _TYPE_NAMES[annotation]
            raise InputError(f"'{name}' must be {expected} (got {value!r})") from None
    try:
        json.dumps(value)
    except TypeError:  # Saving the run would fail, after training.
        raise InputError(f"'{name}' must be a JSON value (got {value!r})") from None
    return value


def _convert_union(name: str, value: Any, types: list[Any]) -> Any:
    for annotation in types[:-1]:
        try:
            return convert_setting(name, value, annotation)
        except InputError:
            continue
    return convert_setting(name, value, types[-1])


def _check_bounds(name: str, value: float, bounds: _Bounds) -> None:
    if not (0 < value < math.inf or (value == 0 and bounds.allows_zero)):
        bound = "at least 0" if bounds.allows_zero else "above 0"
        raise InputError(f"'{name}' must be finite and {bound} (got {value})")
    if value > bounds.maximum:
        raise InputError(f"'{name}' must be at most {bounds.maximum} (got {value})")
