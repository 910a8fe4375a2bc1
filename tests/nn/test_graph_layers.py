import copy

import pytest
import torch

from pyg_mmrec.nn import LatentItemGraph, LATTICEConv, ModalityGraph
from pyg_mmrec.utils import knn_graph
from tests import dense

WIDTHS = {"text": 6, "image": 9, "audio.left": 4}
SIZE = 40


@pytest.fixture
def x_dict():
    x_dict = {name: torch.randn(SIZE, n).double() for name, n in WIDTHS.items()}
    x_dict["text"][[2, 5]] = 0
    x_dict["image"][[5, 9]] = torch.nan
    return x_dict


def to_matrix(graph):
    return dense.to_dense(*graph, SIZE)


@pytest.mark.parametrize("name", WIDTHS)
@pytest.mark.parametrize(("k", "skip"), [(5, 0.9), (5, 0.0), (100, 0.3)])
def test_modality_graph_equals_dense(backend, x_dict, name, k, skip):
    layer, x = ModalityGraph(WIDTHS[name], 8, k, skip).double(), x_dict[name]
    edge_index, weight = layer(x)
    assert dense.find_present_rows(x)[edge_index].all()
    assert edge_index.unique(dim=1).shape == edge_index.shape
    expected = dense.build_modality_graph(layer, x)
    dense.assert_same(to_matrix((edge_index, weight)), expected, layer.parameters())


@pytest.mark.parametrize("cached", [False, True])
def test_latent_item_graph_equals_dense(x_dict, cached):
    layer = LatentItemGraph(WIDTHS, 8, k=4, skip=0.6, cached=cached).double()
    assert layer.modality_weights == pytest.approx(dict.fromkeys(WIDTHS, 1 / 3))
    torch.nn.init.normal_(layer.logits)
    expected = dense.build_latent_graph(layer, x_dict)
    dense.assert_same(to_matrix(layer(x_dict)), expected, layer.parameters())


@pytest.mark.parametrize("num_layers", [1, 2])
@pytest.mark.parametrize("rows", [None, [5, 1, 1, 39]])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.usefixtures("convolution_path")
def test_lattice_conv_equals_dense(backend, x_dict, num_layers, rows, dtype):
    x_dict = {name: x.to(dtype) for name, x in x_dict.items()}
    layer = LATTICEConv(WIDTHS, 16, k=4, skip=0.5, num_layers=num_layers).to(dtype)
    item_emb = torch.randn(SIZE, 64, dtype=dtype, requires_grad=True)
    out = layer(item_emb, x_dict, rows=rows and torch.tensor(rows))
    expected = dense.apply_lattice_conv(layer, item_emb, x_dict)[rows or slice(None)]
    dense.assert_same(
        out, expected, [item_emb, *layer.parameters()], atol=1e-4, rtol=1e-4
    )


def test_item_without_any_modality_gets_zeros(x_dict):
    x_dict["audio.left"][5] = 0
    layer = LATTICEConv(WIDTHS).double()
    item_emb = torch.randn(SIZE, 8).double().requires_grad_()
    out = layer(item_emb, x_dict)
    out.sum().backward()
    assert (out[5] == 0).all()
    assert all(p.grad.isfinite().all() for p in [item_emb, *layer.parameters()])


def test_precomputed_graph_without_features_is_the_modality_graph(x_dict):
    x, other = x_dict["text"], x_dict["image"]
    layer = LatentItemGraph({"text": 6, "image": None}, k=4).double()
    out = layer({"text": x}, graph_dict={"image": knn_graph(other, 7)})
    text = dense.build_modality_graph(layer.graphs["text"], x)
    alpha = layer.logits.softmax(0)
    expected = alpha[0] * text + alpha[1] * dense.normalize_adjacency(
        dense.build_knn_matrix(other, 4)
    )
    dense.assert_same(to_matrix(out), expected, layer.parameters())
    with pytest.raises(ValueError, match="width of 3"):
        layer({"text": x}, graph_dict={"image": knn_graph(other, 3)})


def test_precomputed_graph_with_features_is_the_initial_graph(x_dict):
    layer, x = ModalityGraph(6, k=4).double(), x_dict["text"]
    torch.testing.assert_close(layer(x, graph=knn_graph(x, 4)), layer(x))


def test_learned_cosines_come_from_edge_update(x_dict):
    layer, x = ModalityGraph(6, k=4, skip=0).double(), x_dict["text"]
    layer.register_edge_update_forward_hook(lambda _, __, out: torch.ones_like(out))
    assert layer(x)[1].tolist() == pytest.approx([0.25] * 38 * 4)


def test_changed_features_give_a_changed_graph(x_dict):
    layer, x = ModalityGraph(6, k=4).double(), x_dict["text"]
    layer(x)
    x.normal_()
    torch.testing.assert_close(
        to_matrix(layer(x)), dense.build_modality_graph(layer, x)
    )


def test_graph_is_cached_until_refresh(x_dict):
    layer = LatentItemGraph(WIDTHS, k=4, cached=True).double()
    first = layer(x_dict)
    assert first[1].requires_grad
    for parameter in layer.parameters():
        torch.nn.init.normal_(parameter)
    cached_graph = copy.deepcopy(layer)(x_dict)
    assert not cached_graph[1].requires_grad
    torch.testing.assert_close(cached_graph, first)

    layer.refresh()
    with torch.inference_mode():  # Validation must not consume the gradient step.
        validated = to_matrix(layer(x_dict))
    expected = dense.build_latent_graph(layer, x_dict)
    torch.testing.assert_close(validated, expected)
    dense.assert_same(to_matrix(layer(x_dict)), expected, layer.parameters())


def test_relearn_keeps_the_edges_and_learns_at_every_step(x_dict):
    layer = LatentItemGraph(WIDTHS, k=4, cached=True, relearn=True).double()
    first = layer(x_dict)
    for parameter in layer.parameters():
        torch.nn.init.normal_(parameter)
    edge_index, weight = layer(x_dict)
    assert torch.equal(edge_index, first[0])
    assert not torch.allclose(weight, first[1])
    grads = torch.autograd.grad(weight.square().sum(), list(layer.parameters()))
    assert all(grad.abs().sum() > 0 for grad in grads)


@pytest.mark.parametrize("action", ["load", "reset"])
def test_new_weights_clear_the_cache(x_dict, action):
    layer = LATTICEConv(WIDTHS, k=4, cached=True).double().eval()
    item_emb = torch.randn(SIZE, 8).double()
    layer(item_emb, x_dict)
    if action == "load":
        layer.load_state_dict(LATTICEConv(WIDTHS).state_dict())
    else:
        layer.reset_parameters()
    x_dict["text"].normal_()
    expected = dense.apply_lattice_conv(layer, item_emb, x_dict)
    torch.testing.assert_close(layer(item_emb, x_dict), expected)


def test_mismatched_inputs_raise(x_dict):
    layer = LatentItemGraph(WIDTHS, cached=True)
    with pytest.raises(ValueError, match="Got the modalities"):
        layer({"text": x_dict["text"]})
    with pytest.raises(ValueError, match="number of items"):
        layer(x_dict | {"text": x_dict["text"][1:]})
    layer(x_dict)
    with pytest.raises(ValueError, match="cached=False"):
        layer({name: x[1:] for name, x in x_dict.items()})
