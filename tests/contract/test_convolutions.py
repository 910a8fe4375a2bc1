import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close
from torch_geometric import EdgeIndex
from torch_geometric.explain import Explainer, GNNExplainer
from torch_geometric.nn import HeteroConv, to_hetero
from torch_geometric.typing import WITH_TORCH_SPARSE, SparseTensor

from pyg_mmrec.nn import ItemConv, NGCFConv
from tests import dense

INDEX_FORMS = ["plain", "int32", "EdgeIndex", "by row", "by col"]
MATRIX_FORMS = ["coo", "uncoalesced", "csr", "csc", "SparseTensor"]
FORMS = INDEX_FORMS + MATRIX_FORMS


@pytest.fixture(params=[ItemConv, lambda **kw: NGCFConv(16, 0, **kw)], ids=["I", "N"])
def build(request):
    return request.param


def compute_reference(conv, matrix, source, target):
    side = matrix @ source
    if not isinstance(conv, NGCFConv):
        return side
    both = conv.lin_sum(side), conv.lin_product(target * side)
    return sum(map(F.leaky_relu, both))


def encode_graph(form, edge_index, weight, size):
    """The arguments after `x` for one graph, in each form that PyG knows."""
    if form in INDEX_FORMS[:2]:
        return edge_index.int() if form == "int32" else edge_index, weight
    if form in INDEX_FORMS:
        edge_index = EdgeIndex(edge_index, sparse_size=size)
        if form == "EdgeIndex":
            return edge_index, weight
        edge_index, perm = edge_index.sort_by(form[3:])
        return edge_index, weight[perm]
    if form == "SparseTensor":
        if not WITH_TORCH_SPARSE:
            pytest.skip("needs torch-sparse")
        return (SparseTensor.from_edge_index(edge_index, weight, size).t(),)
    adj_t = torch.sparse_coo_tensor(edge_index.flip(0), weight, size[::-1])
    if form == "uncoalesced":
        return (adj_t,)
    return (adj_t.coalesce().to_sparse(layout=getattr(torch, f"sparse_{form}")),)


def make_random_graph(size, num_edges=40):
    # The last node of each side has no edge, so no size can be read off the indices.
    edge_index = torch.stack([torch.randint(n - 1, (num_edges,)) for n in size])
    return edge_index, torch.rand(num_edges, requires_grad=True)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("size", [(9, 9), (9, 6), (6, 9)])
@pytest.mark.parametrize("flow", ["source_to_target", "target_to_source"])
@pytest.mark.parametrize("fuse", [True, False])
@pytest.mark.usefixtures("convolution_path")
def test_each_input_equals_dense(build, form, size, flow, fuse):
    conv, (edge_index, weight) = build(flow=flow), make_random_graph(size)
    conv.fuse = fuse
    pair = tuple(torch.randn(n, 16, requires_grad=True) for n in size)
    if size[0] == size[1]:
        pair = pair[0], pair[0]
    x = pair[0] if size[0] == size[1] else pair
    matrix = dense.to_dense(edge_index, weight, size[1], size[0])
    edges = encode_graph(form, edge_index, weight, size)
    if flow == "target_to_source":
        if form in MATRIX_FORMS:
            with pytest.raises(ValueError, match="transposed sparse tensor"):
                conv(x, *edges)
            return
        matrix, pair = matrix.T, pair[::-1]
    expected, rows = compute_reference(conv, matrix, *pair), torch.tensor([5, 0, 0])
    assert_close(conv(x, *edges, rows=rows), expected[rows])
    # The second call finds the sorted edges.
    dense.assert_same(conv(x, *edges), expected, [pair[0], weight], atol=1e-4, rtol=0)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("kind", ["no edges", "float64", "bf16", "3-D"])
@pytest.mark.usefixtures("convolution_path")
def test_empty_graph_dtypes_and_batched_features(build, form, kind):
    dtype = torch.float64 if kind == "float64" else torch.float32
    conv = build().to(dtype)
    edge_index, weight = make_random_graph((9, 9), 0 if kind == "no edges" else 20)
    x, weight = torch.randn(2, 9, 16, dtype=dtype), weight.to(dtype)
    x = x if kind == "3-D" else x[0]
    expected = compute_reference(conv, dense.to_dense(edge_index, weight, 9), x, x)
    edges = encode_graph(form, edge_index, weight, (9, 9))
    if kind != "bf16":
        return assert_close(conv(x, *edges), expected)
    with torch.autocast("cpu", torch.bfloat16):
        out = conv(x.bfloat16(), *edges).float()
    dense.assert_same(out, expected, [weight], atol=1, rtol=0.05)
    assert_close(out, expected, atol=0.05, rtol=0.03)


class TwoLayers(torch.nn.Module):
    def __init__(self, build):
        super().__init__()
        self.first, self.second = build(), build()

    def forward(self, x, edge_index, edge_weight):
        x = self.first(x, edge_index, edge_weight)
        return self.second(x, edge_index, edge_weight)


@pytest.mark.parametrize("host", ["HeteroConv", "to_hetero"])
@pytest.mark.usefixtures("convolution_path")
def test_heterogeneous_models(build, host):
    x = {"user": torch.randn(6, 16), "item": torch.randn(9, 16)}
    types = [("user", "a", "item"), ("item", "b", "user"), ("item", "c", "item")]
    graphs = {t: make_random_graph((len(x[t[0]]), len(x[t[2]]))) for t in types}
    edges, weights = ({t: graphs[t][i] for t in types} for i in (0, 1))
    if host == "HeteroConv":
        model = HeteroConv({t: build() for t in types})
        layers = [model.convs]
    else:
        model = to_hetero(TwoLayers(build), (list(x), types))
        layers = [
            {t: convs["__".join(t)] for t in types}
            for convs in (model.first, model.second)
        ]
    out = model(x, edges, weights)
    for convs in layers:
        x, old = dict.fromkeys(x, 0), x
        for t in types:
            source, target = old[t[0]], old[t[2]]
            matrix = dense.to_dense(*graphs[t], len(target), len(source))
            x[t[2]] += compute_reference(convs[t], matrix, source, target)
    assert_close(out, x, atol=1e-4, rtol=1e-4)


def test_explainer_masks_the_edges(build):
    model, x = TwoLayers(build), torch.randn(9, 16)
    edge_index, weight = (part.detach() for part in make_random_graph((9, 9)))
    explainer = Explainer(
        model,
        GNNExplainer(epochs=2),
        "model",
        {"mode": "regression", "task_level": "node", "return_type": "raw"},
        edge_mask_type="object",
    )
    mask = explainer(x, edge_index, edge_weight=weight).edge_mask
    assert mask.std() > 0
    masked = explainer.get_masked_prediction(
        x, edge_index, edge_mask=mask, edge_weight=weight
    )
    assert_close(masked, model(x, edge_index, weight * mask))


@pytest.mark.parametrize("form", ["plain", "by col"])
@pytest.mark.parametrize("flow", ["source_to_target", "target_to_source"])
def test_compile_of_a_bipartite_graph_has_no_break(form, flow):
    if form != "plain" and torch.__version__ < "2.8":
        pytest.skip("this torch compiles no layer on an EdgeIndex")
    torch.compiler.reset()
    conv, x = ItemConv(flow=flow), (torch.randn(9, 16), torch.randn(6, 16))
    edge_index, weight = make_random_graph((9, 6))
    edges = encode_graph(form, edge_index, weight.detach(), (9, 6))
    compiled = torch.compile(conv, backend="aot_eager", fullgraph=True)
    assert_close(compiled(x, *edges), conv(x, *edges))


@pytest.mark.parametrize("form", ["plain", "coo", "csr", "SparseTensor"])
def test_torchscript(form):
    edges = encode_graph(form, *make_random_graph((9, 6)), (9, 6))
    x, rows = (torch.randn(9, 16), torch.randn(6, 16)), torch.tensor([3, 3, 5])
    conv = ItemConv()
    script = torch.jit.script(conv)
    assert_close(script(x, *edges), conv(x, *edges))
    assert_close(script(x[0], *edges, size=(9, 6), rows=rows), conv(x, *edges)[rows])
