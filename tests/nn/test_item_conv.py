import pytest
import torch
from torch_geometric import EdgeIndex
from torch_geometric.nn import LGConv

from pyg_mmrec.nn import ItemConv
from tests import dense


@pytest.fixture
def graph():
    return torch.randint(11, (2, 50)), torch.rand(50, requires_grad=True)


@pytest.mark.parametrize("fuse", [True, False])
@pytest.mark.usefixtures("convolution_path")
def test_bipartite_unweighted_and_rows(graph, fuse):
    edge_index, x, rows = graph[0], torch.randn(11, 16), torch.tensor([14, 2, 2])
    expected = dense.to_dense(edge_index, torch.ones(50), 15, 11) @ x
    conv = ItemConv()
    conv.fuse = fuse
    torch.testing.assert_close(conv(x, edge_index, size=(11, 15)), expected)
    torch.testing.assert_close(conv(x, EdgeIndex(edge_index), size=(11, 15)), expected)
    torch.testing.assert_close(conv((x, torch.empty(15, 1)), edge_index), expected)
    out = conv(x, edge_index, size=(11, 15), rows=rows)
    torch.testing.assert_close(out, expected[rows])


@pytest.mark.parametrize("aggr", ["sum", "mean", "max"])
@pytest.mark.parametrize("layout", ["uncoalesced", "csr"])
def test_sparse_matrix_equals_pyg_and_is_never_stale(graph, aggr, layout):
    adj_t = torch.sparse_coo_tensor(graph[0], graph[1].detach(), (12, 12))
    adj_t = adj_t.to_sparse_csr() if layout == "csr" else adj_t
    x, conv = torch.randn(12, 16), ItemConv(aggr)
    for _ in range(2):
        expected = LGConv(normalize=False, aggr=aggr)(x, adj_t.clone().to_sparse_csr())
        torch.testing.assert_close(conv(x, adj_t), expected)
        adj_t.mul_(2) if layout == "csr" else adj_t.t_()
    with pytest.raises(ValueError, match="own edge weights"):
        conv(x, adj_t, graph[1])


@pytest.mark.usefixtures("convolution_path")
def test_changed_edges_are_never_stale(graph):
    x, conv = torch.randn(12, 16), ItemConv()
    for edge_index in graph[0].clone(), EdgeIndex(graph[0].clone()):
        conv(x, edge_index)
        edge_index += 1
        torch.testing.assert_close(conv(x, edge_index), conv(x, graph[0] + 1))


@pytest.mark.usefixtures("fuse_small_graphs")
def test_message_runs_only_when_it_is_observed(graph):
    x, conv, calls = torch.randn(12, 4), ItemConv(), []
    conv.register_message_and_aggregate_forward_hook(lambda *_: calls.append("fused"))
    fused = conv(x, *graph)
    conv.register_message_forward_hook(lambda *_: calls.append("message"))
    torch.testing.assert_close(conv(x, *graph), fused)
    assert calls == ["fused", "message"]


@pytest.mark.usefixtures("convolution_path")
def test_mismatched_inputs_raise(graph):
    with pytest.raises(ValueError, match="49 weights for 50 edges"):
        ItemConv()(torch.randn(12, 64), graph[0], graph[1][1:])
    with pytest.raises(IndexError, match=r"outside the range|larger than 4"):
        ItemConv()(torch.randn(5, 64), *graph)


@pytest.mark.usefixtures("fuse_small_graphs")
def test_second_derivative_raises(graph):
    x = torch.randn(12, 16, requires_grad=True)
    loss = ItemConv()(x, *graph).sum() + x.square().sum()
    with pytest.raises(RuntimeError, match="create_graph"):
        torch.autograd.grad(loss, x, create_graph=True)


@pytest.mark.parametrize(("width", "path"), [(16, "message"), (2048, "fused")])
@pytest.mark.parametrize("flow", ["source_to_target", "target_to_source"])
def test_small_graph_uses_message_path_with_equal_result(graph, width, path, flow):
    x, rows = torch.randn(12, width, requires_grad=True), torch.tensor([11, 2, 2])
    conv, calls = ItemConv(flow=flow), []
    conv.register_message_and_aggregate_forward_hook(lambda *_: calls.append("fused"))
    conv.register_aggregate_forward_hook(lambda *_: calls.append("message"))
    matrix = dense.to_dense(*graph, 12, 12)
    expected = (matrix if flow == "source_to_target" else matrix.T)[rows] @ x
    sides = [
        (out, torch.autograd.grad(out.square().mean(), [x, graph[1]]))
        for out in (conv(x, *graph, rows=rows), expected)
    ]
    torch.testing.assert_close(*sides)
    assert calls == [path]
    assert conv(x, graph[0], graph[1].double()).dtype == x.dtype


@pytest.mark.usefixtures("convolution_path")
def test_subclass_message_is_used(graph):
    class Squares(ItemConv):
        def message(self, x_j, edge_weight):
            return x_j.square()

    x = torch.randn(12, 16)
    torch.testing.assert_close(Squares()(x, *graph), ItemConv()(x.square(), graph[0]))


def test_modifying_edges_before_backward_raises():
    edge_index = torch.arange(20_000).repeat(2, 1)  # Sorted, so they are not copied.
    out = ItemConv()(torch.randn(20_000, 16, requires_grad=True), edge_index)
    edge_index[0] = 0
    with pytest.raises(RuntimeError, match="inplace"):
        out.sum().backward()
