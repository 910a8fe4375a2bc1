"""Every public layer, with small inputs of `n` nodes."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch.utils._pytree import tree_map_only

from pyg_mmrec import nn
from tests import dense

WIDTHS = {"text": 5, "image": 3}


@dataclass
class Case:
    build: Callable  # Takes the widths of the modalities, where the layer has any.
    inputs: Callable
    text: str
    lazy: bool = False
    one_graph: bool = True  # Under `torch.compile`.

    def make_layer(self):
        return self.build(WIDTHS).eval()


def make_x_dict(n):
    return {name: torch.randn(n, width) for name, width in WIDTHS.items()}


def make_graph(n):
    return torch.randn(n, 16), torch.randint(n, (2, 3 * n)), torch.rand(3 * n)


def make_contexts(n):
    width = min(n, 4)
    return torch.randn(n, width, 32), torch.arange(width) <= torch.arange(n)[:, None]


def make_pairs(n):
    return torch.randn(n, 8), torch.randn(n, 8)


def make_graph_layer_cases(suffix, **kwargs):
    kwargs |= {"hidden_channels": 4, "k": 3, "skip": 0.5}
    flags = {"lazy": True, "one_graph": False}
    return {
        f"ModalityGraph{suffix}": Case(
            lambda widths: nn.ModalityGraph(widths["text"], **kwargs),
            lambda n: (make_x_dict(n)["text"],),
            "ModalityGraph(5, 4, k=3, skip=0.5)",
            **flags,
        ),
        f"LatentItemGraph{suffix}": Case(
            lambda widths: nn.LatentItemGraph(widths, **kwargs),
            lambda n: (make_x_dict(n),),
            "LatentItemGraph({'text': 5, 'image': 3})",
            **flags,
        ),
        f"LATTICEConv{suffix}": Case(
            lambda widths: nn.LATTICEConv(widths, num_layers=2, **kwargs),
            lambda n: (torch.randn(n, 16), make_x_dict(n)),
            "LATTICEConv({'text': 5, 'image': 3}, num_layers=2)",
            **flags,
        ),
    }


GRAPH_LAYERS = make_graph_layer_cases("")
CASES = {
    "ItemConv": Case(lambda _: nn.ItemConv(), make_graph, "ItemConv()"),
    "NGCFConv": Case(lambda _: nn.NGCFConv(16), make_graph, "NGCFConv(16)"),
    "GraphFilter": Case(
        lambda _: nn.GraphFilter([["a"], ["a", "a"]]),
        lambda n: (torch.rand(n, 16), {"a": make_graph(n)[1:]}),
        "GraphFilter([('a',), ('a', 'a')])",
    ),
    **GRAPH_LAYERS,
    **make_graph_layer_cases("-cached", cached=True),
    "BPRLoss": Case(
        lambda _: nn.BPRLoss(0.1),
        lambda n: (torch.randn(n, 4), torch.randn(n, 4), torch.randint(n, (2, n))),
        "BPRLoss(l2=0.1)",
    ),
    "ModalityAttention": Case(
        lambda widths: nn.ModalityAttention(widths, 4),
        lambda n: (make_x_dict(n),),
        "ModalityAttention({'text': 5, 'image': 3}, 4)",
        lazy=True,
    ),
    "DiversityAttention": Case(
        lambda _: nn.DiversityAttention(32),
        make_contexts,
        "DiversityAttention(32, heads=2, beta=0.2)",
    ),
    "ContextEncoder": Case(
        lambda _: nn.ContextEncoder(32),
        make_contexts,
        "ContextEncoder(32, num_layers=2, heads=2, context_size=10)",
    ),
    "EdgeLoss": Case(
        lambda _: nn.EdgeLoss(0.5), make_pairs, "EdgeLoss(temperature=0.5)"
    ),
    "FeatureLoss": Case(
        lambda widths: nn.FeatureLoss(4, widths),
        # Its labels take no gradient, so they are integers here.
        lambda n: (
            torch.randn(n, 4),
            map_float_tensors(lambda x: (9 * x).long(), make_x_dict(n)),
        ),
        "FeatureLoss(4, {'text': 5, 'image': 3})",
    ),
    "NCFHead": Case(lambda _: nn.NCFHead(8), make_pairs, "NCFHead(8)"),
    "DCNHead": Case(lambda _: nn.DCNHead(8), make_pairs, "DCNHead(8)"),
}


def map_float_tensors(function, inputs):
    return tree_map_only(
        torch.Tensor, lambda x: function(x) if x.is_floating_point() else x, inputs
    )


def as_tensor(out):
    """A layer's output, with a graph as its dense matrix."""
    if isinstance(out, tuple):
        return dense.to_dense(*out, int(out[0].max()) + 1)
    return out


def run_layer(layer, inputs, **kwargs):
    return as_tensor(layer(*inputs, **kwargs))
