import pytest
import torch
from torch_geometric import EdgeIndex

from pyg_mmrec.nn import GraphFilter
from tests.dense import assert_same, to_dense


@pytest.mark.usefixtures("convolution_path")
def test_equals_the_dense_equation_and_shares_hops(backend):
    pairs = torch.stack([torch.randint(9, (40,)), torch.randint(5, (40,))])
    weight = torch.rand(40, requires_grad=True)
    graphs = {
        "up": (EdgeIndex(pairs, sparse_size=(9, 5)), weight),
        "down": (EdgeIndex(pairs.flip(0), sparse_size=(5, 9)), weight),
        "side": (torch.randint(9, (2, 20)), torch.rand(20)),
    }
    layer = GraphFilter([["up", "down"], ["up", "down", "side"], ["side"]])
    for parameter in layer.parameters():
        torch.nn.init.normal_(parameter)
    hops = []
    layer.conv.register_forward_hook(lambda *_: hops.append(1))
    x = torch.rand(9, 16, requires_grad=True)

    up, side = to_dense(pairs, weight, 5, 9), to_dense(*graphs["side"], 9)
    terms = torch.stack([up.T @ up @ x, side @ up.T @ up @ x, side @ x], dim=2)
    expected = (1 + layer.log_scale.exp() * terms).log() @ layer.weight
    assert_same(layer(x, graphs), expected, [x, weight, *layer.parameters()])
    assert len(hops) == 4


@pytest.mark.parametrize("paths", [[], [[]], ["side"]])
def test_invalid_paths_raise(paths):
    with pytest.raises(ValueError, match="'paths' must hold"):
        GraphFilter(paths)
