import copy
import inspect
import pickle

import pytest
import torch
from torch.testing import assert_close
from torch_geometric import EdgeIndex
from torch_geometric.data import Data, HeteroData
from torch_geometric.loader import LinkNeighborLoader, NeighborLoader
from torch_geometric.nn import SAGEConv, to_hetero
from torch_geometric.transforms import ToSparseTensor
from torch_geometric.typing import WITH_PYG_LIB, WITH_TORCH_SPARSE

from pyg_mmrec import loader
from pyg_mmrec.loader import MCNLinkLoader, MCNLoader
from pyg_mmrec.nn import LatentItemGraph
from tests import dense

SIZE = 12


@pytest.fixture(params=[MCNLoader, MCNLinkLoader])
def kind(request):
    return request.param


@pytest.fixture
def chain():
    """Node i's only neighbour is i + 1, so every draw is known."""
    node = torch.arange(SIZE)
    edge_index = torch.stack([node[1:], node[:-1]])
    return Data(torch.randn(SIZE, 4), edge_index, y=node, num_nodes=SIZE)


def get_global_edges(batch):
    return sorted(batch.n_id[batch.edge_index].T.tolist())


def assert_follows_the_chain(batch):
    seeds = batch.n_id[batch.context[:, 0]].tolist()
    expected = [[i + hop, i] for i in seeds for hop in (1, 2) if i + hop < SIZE]
    assert get_global_edges(batch) == sorted(expected)


def test_every_pyg_loader_is_covered():
    classes = filter(inspect.isclass, vars(loader).values())
    found = {c for c in classes if issubclass(c, torch.utils.data.DataLoader)}
    assert found == {MCNLoader, MCNLinkLoader}
    assert issubclass(MCNLoader, NeighborLoader)
    assert issubclass(MCNLinkLoader, LinkNeighborLoader)


@pytest.mark.parametrize("form", ["plain", "EdgeIndex", "coo", "csr", "SparseTensor"])
def test_each_graph_format(kind, chain, form):
    if form == "EdgeIndex":
        chain.edge_index = EdgeIndex(chain.edge_index, sparse_size=(SIZE, SIZE))
    elif form == "SparseTensor" and not WITH_TORCH_SPARSE:
        pytest.skip("needs torch-sparse")
    elif form != "plain":
        chain = ToSparseTensor(layout=getattr(torch, f"sparse_{form}", None))(chain)
    batches = list(kind(chain, [2, 2], batch_size=5))
    assert len(batches) == 3
    for batch in batches:
        assert batch.validate()
        assert_close(batch.x, chain.x[batch.n_id])
        assert_follows_the_chain(batch)


@pytest.mark.parametrize("size", [1, 3])
def test_no_edges_and_one_node(size):
    data = Data(torch.randn(size, 4), torch.empty(2, 0, dtype=torch.long))
    (batch,) = MCNLoader(data, batch_size=4)
    assert batch.context_mask.sum(1).tolist() == [1] * size
    assert SAGEConv(4, 2)(batch.x, batch.edge_index).shape == (size, 2)


@pytest.mark.parametrize(
    "clone",
    [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))],
    ids=["deepcopy", "pickle"],
)
def test_repr_copy_and_dtype(kind, chain, clone):
    chain.x = chain.x.double()
    batches = clone(kind(chain, [2, 2], batch_size=5))
    assert repr(batches) == f"{kind.__name__}()"
    batch = clone(next(iter(batches)).to("cpu"))
    assert batch.x.dtype == torch.float64
    assert_follows_the_chain(batch)


def test_typed_batch_feeds_a_to_hetero_model(kind, chain):
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = SAGEConv(4, 2)

        def forward(self, x, edge_index):
            return self.conv(x, edge_index)

    edge_type = "item", "next", "item"
    data = HeteroData(
        {"item": {"x": chain.x}, edge_type: {"edge_index": chain.edge_index}}
    )
    model = to_hetero(Model(), data.metadata())
    typed, plain = (next(iter(kind(d, [2, 2], batch_size=5))) for d in (data, chain))
    expected = model.conv["item__next__item"](plain.x, plain.edge_index)
    assert_close(model(typed.x_dict, typed.edge_index_dict)["item"], expected)


def test_graph_layer_searches_within_each_batch(chain):
    layer = LatentItemGraph({"x": 4}, k=2)
    for batch in MCNLoader(chain, [2, 2], batch_size=3):
        ours = dense.to_dense(*layer({"x": batch.x}), batch.num_nodes)
        assert_close(ours, dense.build_latent_graph(layer, {"x": batch.x}))
    for batch in MCNLoader(chain, [2, 2], batch_size=3, disjoint=True):
        assert torch.equal(*batch.batch[layer({"x": batch.x}, batch.batch)[0]])


@pytest.mark.skipif(not WITH_PYG_LIB, reason="needs pyg-lib")
@pytest.mark.parametrize("disjoint", [False, True])
def test_one_hop_equals_pygs_own_loader(chain, disjoint):
    options = {"batch_size": 2, "disjoint": disjoint}
    nodes = options | {"input_nodes": torch.tensor([7, 2, 3, 11, 0])}
    links = options | {"edge_label_index": torch.tensor([[5, 2, 9], [1, 5, 11]])}
    for ours, reference in [
        (MCNLoader(chain, [1], **nodes), NeighborLoader(chain, [1], **nodes)),
        (MCNLinkLoader(chain, [1], **links), LinkNeighborLoader(chain, [1], **links)),
    ]:
        for actual, expected in zip(ours, reference, strict=True):
            keys = [key for key in expected.keys() if key != "e_id"]  # noqa: SIM118
            assert_close({k: actual[k] for k in keys}, {k: expected[k] for k in keys})
