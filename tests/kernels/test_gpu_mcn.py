import pytest
import torch
from torch_geometric.data import Data

from pyg_mmrec.loader import MCNLinkLoader, MCNLoader

pytestmark = pytest.mark.any_device


def make_graph():
    """It has isolated nodes, dead ends and repeated edges."""
    edge_index = torch.stack([torch.randint(30, (90,)), torch.randint(24, (90,))])
    return Data(torch.randn(30, 2), edge_index, edge_weight=torch.rand(90))


def load_batches(loader_class, graph, **options):
    torch.manual_seed(1)
    return [batch.cpu().to_dict() for batch in loader_class(graph, **options)]


@pytest.mark.parametrize(
    ("num_neighbors", "weight_attr", "disjoint"),
    [
        ([10, 5, 2], "edge_weight", False),
        ([3], None, False),
        ([2, 1, 2, 3], "edge_weight", True),
        ([40, 40], None, False),  # Above the kernel's limit.
    ],
)
def test_batches_equal_the_cpu(to_triton, num_neighbors, weight_attr, disjoint):
    graph = make_graph()
    options = {
        "num_neighbors": num_neighbors,
        "context_size": 4,
        "weight_attr": weight_attr,
        "disjoint": disjoint,
        "input_nodes": torch.tensor([0, 29, 3, 3, 7, 25, 11, 12, 20]),
        "batch_size": 6,
    }
    expected = load_batches(MCNLoader, graph, **options)
    found = load_batches(MCNLoader, graph.apply(to_triton), **options)
    torch.testing.assert_close(found, expected, atol=0, rtol=0)


def test_link_batches_equal_the_cpu(to_triton):
    graph = make_graph()
    options = {
        "num_neighbors": [3, 2],
        "edge_label_index": graph.edge_index[:, :4],
        "neg_sampling": "triplet",
        "batch_size": 4,
    }
    expected = load_batches(MCNLinkLoader, graph, **options)
    found = load_batches(MCNLinkLoader, graph.apply(to_triton), **options)
    torch.testing.assert_close(found, expected, atol=0, rtol=0)
