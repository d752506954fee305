"""Argument checks whose errors name the parameter, the constraint and the value."""

import math
from collections.abc import Collection, Iterable
from itertools import islice
from numbers import Integral, Real
from typing import Any


def examples(values: Iterable[Any], limit: int = 5) -> str:
    """List the first few values, for a message."""
    shown = [str(value) for value in islice(values, limit + 1)]
    return ", ".join(shown[:limit]) + (", ..." if len(shown) > limit else "")


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    """Refuse a value that is not one of the choices."""
    if value not in list(choices):
        raise ValueError(f"{name} must be one of {examples(map(repr, choices), 30)}; got {value!r}.")


def check_key(name: str, key: Any, available: Collection[Any], where: str) -> None:
    """Refuse a key that `where` (such as ``"adata.obs"``) lacks, and list those that it has."""
    if key not in available:
        raise KeyError(f"{name}={key!r} is not in {where}, which has: {examples(available, 20) or 'nothing'}.")


def check_key_added(key: Any) -> None:
    """Refuse, before the work starts, a key that could not be saved."""
    if not isinstance(key, str) or not key or "/" in key:
        raise ValueError(f"key_added must be a name without '/', got {key!r}.")


def check_positive(name: str, value: Any) -> None:
    """Refuse anything but a finite number above zero."""
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise ValueError(f"{name} must be a positive number, got {value!r}.")


def check_integer(name: str, value: Any, minimum: int = 1, maximum: float = math.inf) -> None:
    """Refuse anything but an integer from `minimum` to `maximum`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise ValueError(f"{name} must be an integer of at least {minimum}, got {value!r}.")
    if int(value) > maximum:
        raise ValueError(f"{name} must be at most {maximum:,}, got {value:,}.")
