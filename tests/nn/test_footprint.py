import subprocess
import sys

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from pyg_mmrec import evaluate, fit
from pyg_mmrec.datasets import synthetic_catalogue
from pyg_mmrec.models import LATTICE
from pyg_mmrec.nn import ItemConv
from pyg_mmrec.transforms import RandomSplit


class LargestTensor(TorchDispatchMode):
    numel = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        out = func(*args, **(kwargs or {}))
        dense = [t for t in tree_leaves(out) if torch.is_tensor(t) and not t.is_sparse]
        floats = [t for t in dense if t.is_floating_point()]
        self.numel = max([self.numel, *(t.numel() for t in floats)])
        return out


@pytest.mark.parametrize("sparse", [False, True])
def test_learned_weights_allocate_no_messages_or_dense_matrix(sparse):
    x, edge_index = (
        torch.randn(2000, 64, requires_grad=True),
        torch.randint(2000, (2, 50_000)),
    )
    weight = torch.rand(50_000, requires_grad=True)
    with LargestTensor() as largest:
        edges = edge_index, weight
        if sparse:
            edges = [torch.sparse_coo_tensor(*edges)]
        ItemConv()(x, *edges).sum().backward()
    assert weight.grad is not None
    assert largest.numel == x.numel()


def test_training_allocates_no_item_by_item_matrix():
    data = RandomSplit()(synthetic_catalogue(4000, 4000, items_per_user=4))
    with LargestTensor() as largest:
        model = LATTICE(data)
        fit(model, data, progress=False, epochs=1, device="cpu")
        evaluate(model, data)
    assert largest.numel <= 1024 * 1024


@pytest.mark.parametrize(
    ("module", "forbidden"),
    [("nn", {"numba", "pandas", "rich", "typer"}), ("cli", {"torch"})],
)
def test_import_skips_heavy_dependencies(module, forbidden):
    peer = "import torch_geometric;" if module == "nn" else ""
    code = (
        f"import sys; {peer} before = set(sys.modules); import pyg_mmrec.{module};"
        f"assert not (set(sys.modules) - before) & {forbidden}"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
