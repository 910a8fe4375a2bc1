"""A dense reference implementation of LATTICE."""

import torch
import torch.nn.functional as F


def to_dense(edge_index, weight, num_targets, num_sources=None):
    out = weight.new_zeros(num_targets, num_sources or num_targets)
    return out.index_put((edge_index[1], edge_index[0]), weight, accumulate=True)


def find_present_rows(x):
    return (x.nan_to_num() != 0).any(1)


def build_knn_matrix(x, k, is_present=None):
    is_present = find_present_rows(x) if is_present is None else is_present
    unit = F.normalize(x.nan_to_num(), dim=1)
    cosine = unit @ unit.T
    order = (cosine + 9 * torch.eye(len(x))).masked_fill(~is_present, -9)
    keep = torch.zeros_like(cosine).scatter(1, order.topk(min(k, len(x))).indices, 1)
    return cosine.clamp(min=0) * keep * is_present * is_present[:, None]


def normalize_adjacency(matrix):
    degree = matrix.sum(1)
    scale = degree.clamp(min=1e-12).rsqrt() * (degree > 0)
    return scale[:, None] * matrix * scale


def build_modality_graph(layer, x):
    projected = x.nan_to_num() @ layer.lin.weight.T + layer.lin.bias
    initial = normalize_adjacency(build_knn_matrix(x, layer.k))
    learned = normalize_adjacency(
        build_knn_matrix(projected, layer.k, find_present_rows(x))
    )
    return layer.skip * initial + (1 - layer.skip) * learned


def build_latent_graph(layer, x_dict):
    graphs = [build_modality_graph(g, x_dict[name]) for name, g in layer.graphs.items()]
    return sum(a * g for a, g in zip(layer.logits.softmax(0), graphs, strict=True))


def apply_lattice_conv(layer, item_emb, x_dict):
    h = (
        build_latent_graph(layer.graph, x_dict).matrix_power(layer.num_layers)
        @ item_emb
    )
    return F.normalize(h, dim=1)


def assert_same(actual, expected, inputs, **tolerance):
    """Equal values, and equal gradients of a random projection of them."""
    torch.testing.assert_close(actual, expected, **tolerance)
    inputs, projection = list(inputs), torch.randn_like(expected)
    grads = [torch.autograd.grad(out, inputs, projection) for out in (actual, expected)]
    torch.testing.assert_close(*grads, **tolerance)
    assert all(grad.abs().sum() > 0 for grad in grads[0])
