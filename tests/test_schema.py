import pandas as pd
import pytest
import torch
from torch_geometric.data import HeteroData
from torch_geometric.loader import (
    CachedLoader,
    LinkNeighborLoader,
    NeighborLoader,
    PrefetchLoader,
    RandomNodeLoader,
)
from torch_geometric.transforms import RemoveIsolatedNodes
from torch_geometric.typing import WITH_PYG_LIB

from pyg_mmrec import load_data, schema
from pyg_mmrec.errors import InputError
from pyg_mmrec.loader import MCNLinkLoader, MCNLoader
from pyg_mmrec.nn import ModalityGraph
from pyg_mmrec.transforms import (
    CO_INTERACTS,
    CoInteractionGraph,
    ColdSplit,
    RandomSplit,
)
from tests.datasets.helpers import get_hidden, get_id_pairs


def test_make_data_refuses_what_does_not_fit():
    pairs = torch.tensor([[0, 1], [0, 2]])
    with pytest.raises(InputError, match="item ids must lie between 0 and 1"):
        schema.make_data(pairs, 2, 2)
    with pytest.raises(InputError, match="4 rows for 3 items"):
        schema.make_data(pairs, 2, 3, {"text": torch.ones(4, 2)})


def test_int32_indices_do_not_overflow():
    # Times 65,536 items, these two users would get the same 32-bit key.
    pairs = torch.tensor(
        [[0] * 3 + [65_536] * 3, [0, 1, 65_535] * 2], dtype=torch.int32
    )
    data = RandomSplit()(schema.make_data(pairs, 65_537, 65_536))
    assert [p.size(1) for p in schema.parts(data).values()] == [2, 2, 2]

    loops = torch.arange(70_000).expand(2, -1)
    edge_index, _ = ModalityGraph(None, k=1)(graph=(loops.int(), torch.ones(70_000)))
    assert torch.equal(edge_index, loops)


def test_int32_parts_give_the_int64_result(data):
    narrow = data.clone()
    store = narrow[schema.INTERACTS]
    for key in schema.PARTS.values():
        store[key] = store[key].int()
    store[schema.HIDDEN] = store.edge_index[:, :1]
    assert schema.get_hidden_pairs(narrow).dtype == torch.int64
    torch.testing.assert_close(schema.parts(narrow), schema.parts(data))
    torch.testing.assert_close(
        schema.parts(RandomSplit(1)(narrow)), schema.parts(RandomSplit(1)(data))
    )


@pytest.fixture
def rated():
    columns = torch.randint(30, (3, 400)).numpy()
    frame = pd.DataFrame(dict(zip(["user", "item", "rating"], columns, strict=True)))
    items = pd.DataFrame({"id": range(30), "title": [f"t{n}" for n in range(30)]})
    return load_data(frame, items=items, min_rating=5)


@pytest.mark.parametrize("subset", [torch.arange(29, 4, -1), torch.arange(30) >= 5])
def test_induced_subgraph_keeps_every_pair_of_its_nodes(rated, subset):
    subgraph = schema.induce_subgraph(rated, {"item": subset})
    expected = get_id_pairs(rated) | {"hidden": get_hidden(rated)}
    assert get_id_pairs(subgraph) | {"hidden": get_hidden(subgraph)} == {
        part: [pair for pair in pairs if int(pair[1]) >= 5]
        for part, pairs in expected.items()
    }
    assert list(schema.titles(subgraph)) == list("t" + schema.ids(subgraph, "item"))


def test_plain_subgraph_cannot_be_scored_or_split(rated):
    subgraph = rated.subgraph({"user": torch.randperm(30)})
    assert get_id_pairs(subgraph) == {"train": get_id_pairs(rated)["train"]}
    with pytest.raises(InputError, match="induce_subgraph"):
        schema.pairs(subgraph, "test")
    with pytest.raises(InputError, match="induce_subgraph"):
        RandomSplit()(subgraph)


def test_splitting_plain_hetero_data_protects_its_subgraphs():
    plain = HeteroData(user={"num_nodes": 9}, item={"num_nodes": 9})
    plain[schema.INTERACTS].edge_index = torch.tril_indices(9, 9)
    subgraph = RandomSplit()(plain).subgraph({"item": torch.randperm(9)})
    assert (list(schema.parts(subgraph)), type(plain)) == (["train"], HeteroData)


@pytest.mark.parametrize(
    "kind", ["node", "link", "partition", "cached", "prefetch", "pyg_node", "pyg_link"]
)
def test_batches_hold_no_held_out_pair(rated, kind):
    data = CoInteractionGraph()(rated)
    if kind == "node":
        loader = MCNLoader(data, [2], input_nodes="item", edge_type=CO_INTERACTS)
    elif kind == "link":
        loader = MCNLinkLoader(data, [2], edge_label_index=CO_INTERACTS)
    elif kind.startswith("pyg") and not WITH_PYG_LIB:
        pytest.skip("requires pyg-lib")
    elif kind == "pyg_node":
        loader = NeighborLoader(data, [2], input_nodes="item")
    elif kind == "pyg_link":
        loader = LinkNeighborLoader(data, [2], edge_label_index=CO_INTERACTS)
    else:
        loader = RandomNodeLoader(data, num_parts=2)
        wrap = {"cached": CachedLoader, "prefetch": PrefetchLoader}.get(kind, iter)
        loader = wrap(loader)
    batch = next(iter(loader))
    assert set(batch[schema.INTERACTS]) <= {"edge_index", "e_id", "num_sampled_edges"}
    assert "events" not in batch
    assert len(schema.ids(batch, "item")) == batch["item"].num_nodes
    assert list(schema.parts(data)) == ["train", "val", "test"]


def test_homogeneous_graphs_hold_no_held_out_pair(rated):
    batch = next(iter(RandomNodeLoader(rated.to_homogeneous(), num_parts=2)))
    assert not {"val_edge_index", "test_edge_index", "events"} & set(batch.keys())


def test_removing_nodes_after_the_split_is_refused(data):
    with pytest.raises(InputError, match="induce_subgraph"):
        schema.pairs(RemoveIsolatedNodes()(ColdSplit()(data)), "test")
