import pytest
import torch
from torch.testing import assert_close
from torch.utils._pytree import tree_map
from torch_geometric.explain import Explainer, GNNExplainer
from torch_geometric.nn import GATConv, GCNConv, GraphConv, Sequential, to_hetero

from pyg_mmrec.nn import LatentItemGraph, LATTICEConv, ModalityGraph, refresh_graphs
from pyg_mmrec.utils import knn_graph
from tests import dense
from tests.contract.cases import CASES, GRAPH_LAYERS, WIDTHS, make_x_dict, run_layer

BATCH = torch.tensor([0] * 7 + [1] + [3] * 2 + [4] * 6)


@pytest.fixture(params=GRAPH_LAYERS)
def name(request):
    return request.param


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize("suffix", ["", "-cached"])
def test_batch_equals_separate_graphs(name, suffix, shuffled):
    layer, single_layer = CASES[name + suffix].make_layer(), CASES[name].make_layer()
    single_layer.load_state_dict(layer.state_dict())
    batch = BATCH[torch.randperm(16)] if shuffled else BATCH
    inputs = CASES[name].inputs(16)
    out = run_layer(layer, inputs, batch=batch)
    for member in batch == batch.unique().unsqueeze(1):
        expected = run_layer(
            single_layer, tree_map(lambda x, rows=member: x[rows], inputs)
        )
        if name == "LATTICEConv":
            assert_close(out[member], expected)
        else:
            assert_close(out[member][:, member], expected)
            assert not out[member][:, ~member].any()
    with pytest.raises(ValueError, match="vector of 16 integers"):
        layer(*inputs, batch=batch[1:])


def test_batch_with_missing_features_and_precomputed_graphs():
    x = torch.randn(16, 5)
    x[[2, 7]] = 0
    precomputed, layer = knn_graph(x, 10, BATCH), ModalityGraph(5, skip=1)
    assert_close(layer(x, BATCH, precomputed), layer(x, BATCH))
    edge_index, _ = ModalityGraph(5)(x, BATCH)
    assert torch.equal(*BATCH[edge_index])
    assert edge_index.size(1) == 6 * 6 + 2 * 2 + 6 * 6
    with pytest.raises(ValueError, match="joins different graphs"):
        layer(x, BATCH, knn_graph(x, 10))


def test_graph_is_not_reused_across_mini_batches(name):
    case = CASES[name]
    layer, fresh, cached = (
        case.make_layer(),
        case.make_layer(),
        CASES[f"{name}-cached"].make_layer(),
    )
    fresh.load_state_dict(layer.state_dict())
    first, second = case.inputs(40), case.inputs(40)
    layer(*first)
    assert_close(run_layer(layer, second), run_layer(fresh, second))

    assert_close(
        run_layer(cached, first), run_layer(cached, tree_map(torch.clone, first))
    )
    for other in second, case.inputs(41), second:
        with pytest.raises(ValueError, match="cached=False"):
            cached(*other)
        refresh_graphs(cached)


@pytest.mark.parametrize("change", ["copy", "in_place", "swap_rows", "swap_columns"])
def test_cached_layer_detects_any_changed_value(change):
    layer, x = LatentItemGraph({"x": 7}, cached=True), torch.randn(3000, 7)
    layer({"x": x})
    changed = x if change == "in_place" else x.clone()
    if change == "swap_rows":
        changed[[1, 2]] = x[[2, 1]]
    elif change == "swap_columns":
        changed[1, [1, 2]] = x[1, [2, 1]]
    else:
        changed[1, 3] += 1e-3
    with pytest.raises(ValueError, match="cached=False"):
        layer({"x": changed})


def test_cached_layer_detects_a_refilled_numpy_buffer():
    layer, x = ModalityGraph(7, cached=True), torch.randn(3000, 7)
    layer(x)
    x.numpy()[:] = torch.randn(3000, 7).numpy()
    with pytest.raises(ValueError, match="cached=False"):
        layer(x)


@pytest.mark.parametrize("index", [0, 1])
def test_cached_layer_detects_a_changed_precomputed_graph(index):
    layer, graph = ModalityGraph(None, cached=True), knn_graph(torch.randn(300, 7))
    layer(graph=graph)
    graph[index].view(-1)[17] = graph[index].view(-1)[18]
    with pytest.raises(ValueError, match="cached=False"):
        layer(graph=graph)


def test_invalid_features_are_not_cached():
    layer, x = LatentItemGraph({"x": 5}, cached=True), torch.randn(9, 5)
    with pytest.raises(ValueError, match="infinity"):
        layer({"x": x / 0})
    assert_close(
        dense.to_dense(*layer({"x": x}), 9), dense.build_latent_graph(layer, {"x": x})
    )


@pytest.mark.parametrize("size", [0, 4])
def test_no_items_or_no_features_give_no_edges(name, size):
    inputs = tree_map(torch.zeros_like, CASES[name].inputs(size))
    out = CASES[name].make_layer()(*inputs)
    if name == "LATTICEConv":
        assert_close(out, torch.zeros(size, 16))
    else:
        assert [part.shape for part in out] == [(2, 0), (0,)]


def test_frozen_graph_still_initialises_a_lazy_layer():
    layer = ModalityGraph(-1, 4, skip=1)
    layer(torch.randn(9, 5))
    assert sum(p.numel() for p in layer.parameters()) == 24


@pytest.mark.parametrize("name", ["ModalityGraph", "LatentItemGraph"])
@pytest.mark.parametrize("host", [GCNConv, GraphConv, GATConv])
def test_output_feeds_pygs_convolutions(name, host):
    layer, (content,) = CASES[name].make_layer(), CASES[name].inputs(16)
    conv, x = (
        host(8, 4, **{"edge_dim": 1} if host is GATConv else {}),
        torch.randn(16, 8),
    )
    model = Sequential(
        "x, content, batch",
        [
            (layer, "content, batch -> edge_index, weight"),
            (conv, "x, edge_index, weight -> x"),
        ],
    )
    out = model(x, content, BATCH)
    if host is GraphConv:
        side = run_layer(layer, [content, BATCH]) @ x
        assert_close(out, conv.lin_rel(side) + conv.lin_root(x))
    for grad in torch.autograd.grad(out.square().sum(), list(layer.parameters())):
        assert 0 < grad.abs().sum() < torch.inf


class Wrapper(torch.nn.Module):
    def __init__(self, cached=False):
        super().__init__()
        self.conv, self.content = GraphConv(5, 5), LATTICEConv({"x": 5}, cached=cached)

    def forward(self, x, edge_index):
        return self.conv(x, edge_index) + self.content(x, {"x": x})


@pytest.mark.parametrize("cached", [False, True])
def test_explainer_masks_only_input_edges(cached):
    model, x = Wrapper(cached), torch.randn(12, 5)
    edge_index = torch.randint(12, (2, 30))
    explainer = Explainer(
        model,
        GNNExplainer(epochs=2),
        "model",
        {"mode": "regression", "task_level": "node", "return_type": "raw"},
        edge_mask_type="object",
    )
    mask = explainer(x, edge_index).edge_mask
    masked = explainer.get_masked_prediction(x, edge_index, edge_mask=mask)
    assert_close(masked, model.conv(x, edge_index, mask) + model.content(x, {"x": x}))


def test_to_hetero_gives_each_node_type_its_own_graph():
    x = {"a": torch.randn(12, 5), "b": torch.randn(20, 5)}
    edges = {t: torch.randint(12, (2, 30)) for t in [("a", "r", "b"), ("b", "r", "a")]}
    model = to_hetero(Wrapper(cached=True), (list(x), list(edges)))
    out = model(x, edges)["b"]
    host = model.conv["a__r__b"]((x["a"], x["b"]), edges["a", "r", "b"])
    content = dense.apply_lattice_conv(model.content["b"], x["b"], {"x": x["b"]})
    assert_close(out, host + content)


def test_bipartite_input_raises():
    pair = torch.randn(4, 5), torch.randn(6, 5)
    for layer, x in (ModalityGraph(5), pair), (LatentItemGraph({"x": 5}), {"x": pair}):
        with pytest.raises(ValueError, match="bipartite"):
            layer(x)


def test_cached_convolution_compiles_without_a_break_between_rebuilds():
    torch.compiler.reset()
    layer, content = LATTICEConv(WIDTHS, cached=True), make_x_dict(20)
    x = torch.randn(20, 16, requires_grad=True)
    layer(x, content)
    compiled = torch.compile(layer, backend="aot_eager", fullgraph=True)
    dense.assert_same(compiled(x, content), layer(x, content), [x])
    with pytest.raises(RuntimeError, match="cached=False"):
        compiled(x, make_x_dict(20))


def test_compiled_layer_follows_refresh():
    torch.compiler.reset()
    layer, content = LATTICEConv(WIDTHS, k=4, skip=0.2, cached=True), make_x_dict(20)
    compiled, x = torch.compile(layer, backend="eager"), torch.randn(20, 16)
    for _ in range(3):
        expected = dense.apply_lattice_conv(layer, x, content)
        parameters = list(layer.parameters())
        dense.assert_same(compiled(x, content), expected, parameters, atol=1e-4, rtol=0)
        for parameter in parameters:
            torch.nn.init.normal_(parameter)
        assert_close(compiled(x, content), expected)
        layer.refresh()
