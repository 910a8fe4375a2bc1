import pytest
import torch
import torch.nn.functional as F
from torch_geometric.data import Data, HeteroData
from torch_geometric.loader import LinkNeighborLoader, NeighborLoader, NodeLoader
from torch_geometric.nn import SAGEConv
from torch_geometric.sampler import NegativeSampling
from torch_geometric.testing import MyFeatureStore, MyGraphStore
from torch_geometric.utils import coalesce

from pyg_mmrec.loader import MCNLinkLoader, MCNLoader, to_context
from pyg_mmrec.nn.context_encoder import ContextEncoder
from pyg_mmrec.sampler import MCNSampler

SIZE, LIKE = 60, ("item", "like", "item")


@pytest.fixture
def graph():
    """Three communities, and node 0 with no incoming edge."""
    target = torch.randint(1, SIZE, (400,))
    source = torch.randint(SIZE // 3, (400,)) * 3 + target % 3
    edge_index, y = coalesce(torch.stack([source, target])), torch.arange(SIZE) % 3
    x = torch.randn(SIZE, 8) + F.one_hot(y, 8)
    return Data(x, edge_index, y=y, w=torch.rand(edge_index.size(1)) + 0.1)


def to_hetero_data(graph):
    data = HeteroData({"item": {"x": graph.x}, "user": {"x": torch.ones(4, 2)}})
    data[LIKE].edge_index, data[LIKE].w = graph.edge_index, graph.w
    data["user", "buys", "item"].edge_index = torch.tensor([[0, 3], [5, 6]])
    return data


def to_stores(graph, edge_type):
    features, edges = MyFeatureStore(), MyGraphStore()
    features.put_tensor(graph.x, edge_type and "item", "x", None)
    edges.put_edge_index(tuple(graph.edge_index), edge_type, "coo", size=(SIZE, SIZE))
    if edge_type:
        features.put_tensor(graph.w, edge_type, "w", None)
    return features, edges


def load_batches(loader, seed=0):
    torch.manual_seed(seed)
    return list(loader)


def load_contexts(loader, seed=0):
    return [batch.n_id[batch.context].tolist() for batch in load_batches(loader, seed)]


@pytest.mark.parametrize("disjoint", [False, True])
def test_batch_attributes(graph, disjoint):
    seeds = torch.tensor([7, 0, 30, 4, 7])
    loader = MCNLoader(graph, [4, 3], 5, "w", seeds, batch_size=8, disjoint=disjoint)
    assert isinstance(loader, NeighborLoader)
    [batch] = loader
    assert batch.batch_size == 5
    assert batch.input_id.tolist() == [0, 1, 2, 3, 4]
    assert torch.equal(batch.n_id[:5], seeds)
    assert torch.equal(batch.x, graph.x[batch.n_id])
    assert "w" not in batch

    context, mask = batch.context, batch.context_mask
    assert context.shape == mask.shape == (5, 6)
    assert context[:, 0].tolist() == [0, 1, 2, 3, 4]
    assert mask[1].tolist() == [True] + [False] * 5
    assert torch.equal(batch.edge_index[0], context[:, 1:][mask[:, 1:]])
    assert torch.equal(batch.edge_index[1], mask[:, 1:].nonzero()[:, 0])
    assert (batch.edge_score.diff()[batch.edge_index[1].diff() == 0] <= 0).all()
    if disjoint:
        assert batch.num_nodes == 5 + batch.num_edges
        assert torch.equal(*batch.batch[batch.edge_index])
    else:
        assert len(batch.n_id.unique()) == batch.num_nodes - 1  # The repeated seed.


def test_input_masks_and_transform(graph):
    def transform(batch):
        batch.sizes = batch.context_mask.sum(1)
        return batch

    [batch] = MCNLoader(
        graph, input_nodes=graph.y == 1, batch_size=99, transform=transform
    )
    assert torch.equal(batch.input_id, torch.arange(1, SIZE, 3))
    assert batch.sizes.sum() == 20 + batch.num_edges


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")  # From `fork`.
@pytest.mark.parametrize("context", [None, "fork", "spawn"])
def test_seeded_batches_are_reproducible(graph, context):
    workers = {"num_workers": 1, "multiprocessing_context": context} if context else {}
    loader = MCNLoader(graph, weight_attr="w", batch_size=16, shuffle=True, **workers)
    first = load_contexts(loader)
    assert sorted(row[0] for batch in first for row in batch) == list(range(SIZE))
    if context == "spawn":  # Slow to start, and must equal what a fork gives.
        loader.multiprocessing_context = "fork"
    assert load_contexts(loader) == first != load_contexts(loader, seed=1)


def test_workers_draw_differently(graph):
    seeds = torch.full((16,), 5)
    one, two = load_contexts(
        MCNLoader(graph, input_nodes=seeds, batch_size=8, num_workers=2)
    )
    assert one != two


@pytest.mark.parametrize("form", ["typed", "stores", "typed stores"])
def test_every_container_gives_the_same_batch(graph, form):
    data = (
        to_hetero_data(graph)
        if form == "typed"
        else to_stores(graph, LIKE if " " in form else None)
    )
    options = {"weight_attr": None if form == "stores" else "w", "batch_size": 9}
    link = {"neg_sampling": "binary"}
    for kind, link_options in (MCNLoader, {}), (MCNLinkLoader, link):
        expected, batch = (
            load_batches(kind(d, **options, **link_options))[1] for d in (graph, data)
        )
        nodes, edges = (
            (batch, batch) if form == "stores" else (batch["item"], batch[LIKE])
        )
        for name in "x", "n_id", "context", "context_mask":
            assert torch.equal(nodes[name], expected[name])
        for name in (
            "edge_index",
            "edge_score",
            *(["edge_label_index"] if link_options else []),
        ):
            assert torch.equal(edges[name], expected[name])


def test_choosing_the_edge_type(graph):
    data = to_hetero_data(graph)
    data["item", "other", "item"].edge_index = torch.tensor([[1], [2]])
    with pytest.raises(ValueError, match="'edge_type' must name"):
        MCNLoader(data)
    for options in {"edge_type": LIKE}, {"num_neighbors": {LIKE: [3]}}:
        [batch] = MCNLoader(data, input_nodes=("item", torch.tensor([5])), **options)
        assert batch[LIKE].num_edges > 0 == batch["item", "other", "item"].num_edges
    with pytest.raises(ValueError, match="do not join 'user'"):
        MCNLoader(data, input_nodes="user", edge_type=LIKE)


@pytest.mark.parametrize("kind", [MCNLoader, MCNLinkLoader])
@pytest.mark.parametrize(
    "option",
    [
        {"replace": False},
        {"subgraph_type": "induced"},
        {"directed": False},
        {"time_attr": "y"},
        {"input_time": torch.zeros(SIZE)},
        {"transform_sampler_output": print},
        {"neighbor_sampler": object()},
    ],
    ids=lambda option: next(iter(option)),
)
def test_unsupported_options_raise(graph, kind, option):
    with pytest.raises(ValueError, match=next(iter(option))):
        kind(graph, **option)


def test_invalid_input_raises_in_constructor(graph):
    with pytest.raises(ValueError, match="Unknown node 60"):
        MCNLoader(graph, input_nodes=[1, 60])
    with pytest.raises(ValueError, match="Unknown node -2"):
        MCNLinkLoader(graph, edge_label_index=torch.tensor([[1], [-2]]))
    with pytest.raises(ValueError, match="no attribute 'weight'"):
        MCNLoader(graph, weight_attr="weight")


def test_to_context_supports_node_loader_batches(graph):
    plain = load_batches(NodeLoader(graph, MCNSampler(graph), batch_size=7))[0]
    ours = load_batches(MCNLoader(graph, batch_size=7))[0]
    context, mask = to_context(plain.edge_index, plain.batch_size)
    assert torch.equal(context, ours.context)
    assert torch.equal(mask, ours.context_mask)


@pytest.mark.parametrize("disjoint", [False, True])
@pytest.mark.parametrize("mode", ["binary", "triplet"])
def test_link_negatives_are_not_neighbours(graph, mode, disjoint):
    neg_sampling = NegativeSampling(mode, 3)
    loader = MCNLinkLoader(
        graph, neg_sampling=neg_sampling, batch_size=50, disjoint=disjoint
    )
    assert isinstance(loader, LinkNeighborLoader)
    joined = torch.eye(SIZE, dtype=torch.bool)
    joined[tuple(graph.edge_index)] = joined[tuple(graph.edge_index.flip(0))] = True
    reached = set()
    for batch in loader:
        ids = batch.n_id[batch.context[:, 0]]
        if mode == "binary":
            ends = ids[batch.edge_label_index]
            edges, (source, negative) = (ends[:, batch.edge_label == n] for n in (1, 0))
        else:
            edges = ids[torch.stack([batch.src_index, batch.dst_pos_index])]
            source, negative = edges[0].unsqueeze(1), ids[batch.dst_neg_index]
        assert torch.equal(edges, graph.edge_index[:, batch.input_id])
        assert negative.numel() == 3 * edges.size(1)
        assert not joined[source, negative].any()
        reached.update(negative.flatten().tolist())
    assert reached == set(range(SIZE))


def test_complete_graph_has_no_negatives():
    pair = Data(edge_index=torch.tensor([[0], [1]]), num_nodes=2)
    with pytest.raises(ValueError, match="no negative"):
        list(MCNLinkLoader(pair, neg_sampling="triplet"))


def test_gnn_and_the_transformer_train_from_one_batch(graph):
    conv, encoder = SAGEConv(8, 3), ContextEncoder(8, num_layers=1)
    optimizer = torch.optim.Adam([*conv.parameters(), *encoder.parameters()], 0.03)
    loader = MCNLoader(graph, batch_size=SIZE, shuffle=True)
    for batch in (batch for _ in range(60) for batch in loader):
        outputs = (
            conv(batch.x, batch.edge_index)[: batch.batch_size],
            encoder(batch.x[batch.context], batch.context_mask)[:, 0, :3],
        )
        sum(F.cross_entropy(out, batch.y) for out in outputs).backward()
        optimizer.step()
        optimizer.zero_grad()
    assert all((out.argmax(1) == batch.y).float().mean() > 0.9 for out in outputs)
