"""Helpers for the named arrays of a scorer or a run."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

type Array = Any  # A NumPy array or a tensor.
type Arrays = Mapping[str, Array]
type Pairs = tuple[np.ndarray, np.ndarray]


def get_prefixed(arrays: Arrays, prefix: str) -> dict[str, Array]:
    """The arrays named ``prefix.NAME``, by NAME."""
    keys = [key for key in arrays if key.startswith(f"{prefix}.")]
    return {key.partition(".")[2]: arrays[key] for key in keys}


def encode_json(value: Any) -> np.ndarray:
    """`value` as UTF-8 bytes, since safetensors stores only numbers."""
    return np.frombuffer(json.dumps(value, default=float).encode(), np.uint8)


def divide_nonzero(x: Array, divisor: Array) -> Array:
    """``x / divisor``, or `x` where `divisor` is zero."""
    return x / (divisor + (divisor == 0))


def normalize_rows(x: Array) -> Array:
    """Scales each nonzero row to length 1."""
    return divide_nonzero(x, (x * x).sum(1)[:, None] ** 0.5)


def pad_rows(x: np.ndarray, row_count: int) -> np.ndarray:
    """A copy with rows of zeros appended up to `row_count`."""
    return np.concatenate([x, np.zeros((row_count - len(x), *x.shape[1:]), x.dtype)])
