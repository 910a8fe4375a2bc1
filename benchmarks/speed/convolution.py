"""The layers that are sparse products. Each time is a forward and a backward pass."""

import torch
import torch.nn.functional as F
from torch_geometric import EdgeIndex
from torch_geometric.nn import LGConv
from torch_geometric.typing import WITH_TORCH_SPARSE, SparseTensor
from torch_geometric.utils import (
    to_torch_coo_tensor,
    to_torch_csc_tensor,
    to_torch_csr_tensor,
)

from pyg_mmrec import schema
from pyg_mmrec.models import LightGCN
from pyg_mmrec.nn import GraphFilter, ItemConv, NGCFConv

MATMUL = "Cached `EdgeIndex.matmul`"


def make_random_graph(size, kind="flat", degree=8):
    """Distinct edges by target, and weights. With hubs, degrees follow a power law."""
    ends = torch.rand(2, size * degree) ** (4 if kind == "hubs" else 1)
    source, target = torch.randperm(size)[(ends * size).long()]
    key = (target * size + source).unique()
    return torch.stack([key % size, key // size]), torch.rand(len(key)) / degree, size


def build_interaction_graph(data):
    model = LightGCN(data)
    return model.edge_index, model.edge_weight, sum(schema.sizes(data))


def make_forward_backward(forward, inputs):
    """The output, and the gradients of a fixed projection of it."""
    out, generator = forward(), torch.Generator().manual_seed(0)
    grad = torch.randn(out.shape, generator=generator).to(out.device)
    return lambda: (out := forward(), torch.autograd.grad(out, inputs, grad))


def convert_graph(name, edges, weight, size):
    """The graph as a layer's arguments."""
    if name == "edge_index":
        order = torch.randperm(len(weight))
        return edges[:, order], weight[order]
    if name == "EdgeIndex":
        return EdgeIndex(edges, sparse_size=(size, size), sort_order="col"), weight
    if name == "SparseTensor":
        adj_t = SparseTensor.from_edge_index(edges.flip(0), weight, (size, size))
        return (adj_t.fill_cache_(),)
    converters = {
        "COO": to_torch_coo_tensor,
        "CSR": to_torch_csr_tensor,
        "CSC": to_torch_csc_tensor,
    }
    return (converters[name](edges.flip(0), weight, size),)


def make_cached_matmul(edges, weight, size):
    """PyG's fastest sparse product."""
    matrix = EdgeIndex(edges.flip(0), sparse_size=(size, size), sort_order="row")
    matrix.fill_cache_()
    return lambda x: matrix.matmul(x, weight)


def compare_item_conv(bench, title, graph, name, peer_name, width=64):
    x = torch.randn(graph[2], width, device=graph[1].device, requires_grad=True)
    ours, lg_conv, given = (
        ItemConv(),
        LGConv(normalize=False),
        convert_graph(name, *graph),
    )
    peer = (
        make_cached_matmul(*graph)
        if peer_name == MATMUL
        else lambda x: lg_conv(x, *given)
    )
    inputs = [x, given[1]] if graph[1].requires_grad else [x]
    return bench.compare_speed(
        f"`ItemConv`, {title}",
        make_forward_backward(lambda: ours(x, *given), inputs),
        peer_name,
        make_forward_backward(lambda: peer(x), inputs),
    )


def time_formats(bench):
    graph = build_interaction_graph(bench.load_dataset("baby"))
    yield compare_item_conv(bench, "`EdgeIndex`", graph, "EdgeIndex", MATMUL)
    for name in "edge_index", "EdgeIndex", "COO", "CSR", "CSC":
        yield compare_item_conv(bench, f"`{name}`", graph, name, "`LGConv`")


def time_sparse_tensor(bench):
    if WITH_TORCH_SPARSE:
        graph = build_interaction_graph(bench.load_dataset("baby"))
        yield compare_item_conv(
            bench, "`SparseTensor`", graph, "SparseTensor", "`LGConv`"
        )
    else:
        yield {"Operation": "`ItemConv`, `SparseTensor`", "Ours": None}


def time_small_graph(bench, name):
    for size in 100, 500:
        title = f"`{name}`, {size} nodes, 16 wide"
        yield compare_item_conv(
            bench, title, make_random_graph(size), name, "`LGConv`", 16
        )
    if name == "EdgeIndex":
        yield compare_item_conv(bench, title, make_random_graph(size), name, MATMUL, 16)


def time_large_graph(bench, kind, width):
    size = bench.select_size(6_400_000 // max(width, 32), 300)
    title = f"{size:,} nodes, {kind}, {width} wide"
    yield compare_item_conv(
        bench, title, make_random_graph(size, kind), "EdgeIndex", MATMUL, width
    )


def time_learned_weights(bench):
    edges, weight, size = make_random_graph(bench.select_size(10_000, 300))
    graph, title = (edges, weight.requires_grad_(), size), f"{size:,} nodes"
    yield compare_item_conv(
        bench, f"{title}, learned weights", graph, "edge_index", "`LGConv`"
    )


def apply_reference_ngcf(layer, x, matmul):
    side = matmul(x)
    out = F.leaky_relu(layer.lin_sum(side)) + F.leaky_relu(layer.lin_product(x * side))
    return F.dropout(out, layer.dropout, layer.training)


def time_ngcf_conv(bench, size):
    graph, layer = make_random_graph(size, "hubs"), NGCFConv(64)
    x, given = (
        torch.randn(size, 64, requires_grad=True),
        convert_graph("EdgeIndex", *graph),
    )
    matmul, inputs = make_cached_matmul(*graph), [x, *layer.parameters()]
    ours, peer = (
        lambda: layer(x, *given),
        lambda: apply_reference_ngcf(layer, x, matmul),
    )

    def check_outputs(*_):  # The two sides draw different masks.
        layer.eval()
        torch.testing.assert_close(ours(), peer(), atol=1e-3, rtol=1e-3)
        layer.train()

    yield bench.compare_speed(
        f"`NGCFConv`, {size:,} nodes",
        make_forward_backward(ours, inputs),
        "Its equation on `EdgeIndex.matmul`",
        make_forward_backward(peer, inputs),
        check_outputs,
    )


def time_graph_filter(bench, width):
    size = bench.select_size(20_000, 300)
    graphs = {"a": make_random_graph(size, "hubs"), "b": make_random_graph(size)}
    given = {name: convert_graph("EdgeIndex", *graph) for name, graph in graphs.items()}
    a, b = (make_cached_matmul(*graph) for graph in graphs.values())
    layer, x = GraphFilter([["a", "b"], ["b"]]), torch.rand(size, width)
    yield bench.compare_speed(
        f"`GraphFilter`, {size:,} nodes, {width} wide, forward only",
        torch.no_grad()(lambda: layer(x, given)),
        "Its equation on `EdgeIndex.matmul`",
        lambda: b(a(x)).log1p() + b(x).log1p(),
    )
