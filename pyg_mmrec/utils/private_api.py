"""The private torch APIs that the package calls. Each has a test."""

import torch
from torch import Tensor

assert_async = torch._assert_async  # Does not synchronize with a GPU.
# Unlike `indices` and `values`, these accept an uncoalesced COO matrix.
get_coo_indices, get_coo_values = Tensor._indices, Tensor._values


def get_version(x: object) -> int:
    """The number of in-place changes to a tensor, and 0 for any other object."""
    return x._version if isinstance(x, Tensor) else 0


def multiply_with_onednn(left: Tensor, right: Tensor) -> Tensor:
    """``left @ right.T`` by oneDNN, or by `torch.mm` if torch lacks the operator."""
    if (linear := getattr(torch.ops.mkldnn, "_linear_pointwise", None)) is None:
        return torch.mm(left, right.T, out=left.new_empty(len(left), len(right)))
    return linear(left.contiguous(), right.contiguous(), None, "none", [], "")
