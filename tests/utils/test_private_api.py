"""Each private API of torch, PyG and Numba that the lower layers use."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch_geometric import EdgeIndex
from torch_geometric.explain.algorithm.utils import set_masks

from pyg_mmrec.kernels.cpu.jit import compile_without_refcounts
from pyg_mmrec.nn import ItemConv, ModalityGraph
from pyg_mmrec.nn.graph_layer import hide_from_explainer
from pyg_mmrec.utils import private_api, search, top_k


def test_assert_async_raises_its_message_on_the_cpu():
    private_api.assert_async(torch.tensor(True), "unused")
    with pytest.raises(RuntimeError, match="the message"):
        private_api.assert_async(torch.tensor(False), "the message")


def test_version_counts_in_place_changes():
    x = torch.zeros(3)
    version = private_api.get_version(x)
    x.sum()
    assert private_api.get_version(x) == version
    x[1:].add_(1)
    assert private_api.get_version(x) > version
    assert private_api.get_version(object()) == 0


def test_coo_accessors_keep_duplicate_entries():
    indices, values = torch.tensor([[1, 0, 1], [0, 1, 0]]), torch.rand(3)
    matrix = torch.sparse_coo_tensor(indices, values)
    assert torch.equal(private_api.get_coo_indices(matrix), indices)
    assert torch.equal(private_api.get_coo_values(matrix), values)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
def test_onednn_operator_exists_and_multiplies():
    assert hasattr(torch.ops.mkldnn, "_linear_pointwise")
    left, right = torch.randn(8, 5).T, torch.randn(7, 8)
    torch.testing.assert_close(
        private_api.multiply_with_onednn(left, right), left @ right.T
    )


def test_search_falls_back_to_mm_without_the_onednn_operator(monkeypatch):
    monkeypatch.setattr(search, "_should_use_onednn", lambda _: True)
    monkeypatch.setattr(torch.ops, "mkldnn", SimpleNamespace())
    query, items = (torch.randint(99, (n, 9)).float() for n in (2049, 1025))
    with torch.autocast("cpu", torch.bfloat16):
        score, _ = top_k(query, items, 5)
    assert torch.equal(score, (query @ items.T).topk(5).values)


def test_numba_can_disable_reference_counting():
    assert compile_without_refcounts(lambda x: x[0])(np.ones(1)) == 1
    with pytest.raises(Exception, match="NRT required"):
        compile_without_refcounts(lambda size: np.empty(size)[0])(1)


def test_hidden_layer_gets_no_explainer_mask():
    hidden, visible = layers = torch.nn.ModuleList([ItemConv(), ItemConv()])
    hide_from_explainer(hidden)
    set_masks(layers, torch.ones(1), torch.zeros(2, 1, dtype=torch.long))
    assert (hidden.explain, visible.explain) == (False, True)


def test_pyg_infers_and_validates_node_counts():
    """`MessagePassing._check_input` and `_set_size`."""
    edge_index = EdgeIndex([[0], [1]], sparse_size=(3, 5))
    assert ItemConv()(torch.ones(3, 2), edge_index).shape == (5, 2)
    with pytest.raises(ValueError, match="expected size 3"):
        ItemConv()(torch.ones(4, 2), edge_index)


@pytest.mark.parametrize("hook", ["forward_hook", "forward_pre_hook"])
@pytest.mark.usefixtures("fuse_small_graphs")
def test_message_hooks_disable_fusion(hook):
    conv, calls = ItemConv(), []
    getattr(conv, f"register_message_{hook}")(lambda *_: calls.append(hook))
    conv(torch.ones(2, 2), torch.tensor([[0], [1]]))
    assert calls == [hook]


@pytest.mark.parametrize("action", ["load_state_dict", "to"])
def test_parent_module_clears_the_graph_cache(action):
    """`Module._load_from_state_dict` and `_apply`."""
    parent = torch.nn.Sequential(ModalityGraph(3, cached=True))
    parent(torch.randn(9, 3))
    getattr(parent, action)("cpu" if action == "to" else parent.state_dict())
    assert parent(torch.randn(4, 3))[0].size(1) == 16
