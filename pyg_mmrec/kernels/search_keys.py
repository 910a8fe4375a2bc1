"""One int64 that orders a search result by its score and then by a tie-breaker.

The tie-breaker is an invertible hash of the item that differs for each query, so equal
scores favour no item, and a search stores only the keys.
"""

from typing import Any

import torch
from torch import Tensor

_LOW_BITS = 0xFFFFFFFF
_QUERY_STEP, _MIX = 0x6A09E667, 0x45D9F3B
_UNMIX = pow(_MIX, -1, 1 << 32)

EMPTY = -0x7F800000 << 32  # The minimum key, with a score of -inf.


def pack_key(score_bits: Any, query: Any, item: Any) -> Any:
    """Takes int64 tensors, or scalars under Numba. The bits are those of a float32."""
    sign = score_bits >> 31
    rank = ((score_bits & 0x7FFFFFFF) ^ sign) - sign
    tie = ((item + query * _QUERY_STEP) * _MIX) & _LOW_BITS
    return (rank << 32) | (((tie ^ (tie >> 16)) * _MIX) & _LOW_BITS)


def unpack_item(key: Any, query: Any) -> Any:
    """Takes int64 tensors or arrays."""
    tie = key & _LOW_BITS
    tie *= _UNMIX
    tie &= _LOW_BITS
    tie ^= tie >> 16
    tie *= _UNMIX
    tie -= query * _QUERY_STEP
    tie &= _LOW_BITS
    return tie


def unpack_score(key: Tensor) -> Tensor:
    rank = (key >> 32).int()
    return rank.abs().view(torch.float32).copysign_(rank)
