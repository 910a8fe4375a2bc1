"""A user's own ``HeteroData``, and the outputs of ``RandomLinkSplit``."""

import pytest
import torch
from torch_geometric import EdgeIndex
from torch_geometric.data import HeteroData
from torch_geometric.nn import SAGEConv, to_hetero
from torch_geometric.transforms import RandomLinkSplit, ToUndirected

from pyg_mmrec import Recommender, evaluate, fit, schema
from pyg_mmrec.datasets import synthetic_catalogue
from pyg_mmrec.errors import InputError
from pyg_mmrec.models import LATTICE
from pyg_mmrec.training import build_model, item_graph, make_settings
from pyg_mmrec.transforms import ModalityKNNGraph, RandomSplit, TimeSplit

RATES, REVERSE = ("user", "rates", "movie"), ("movie", "rev_rates", "user")


@pytest.fixture
def canonical():
    data = synthetic_catalogue(100, 80, num_tastes=8, items_per_user=14)
    store = data[schema.INTERACTS]
    first = schema.first_occurrences(store.edge_index)
    x_dict = {"x": data["item"].text_feat}
    pairs, time = store.edge_index[:, first], store.time[first]
    return schema.make_data(pairs, 100, 80, x_dict, time=time)


@pytest.fixture
def own(canonical):
    data = HeteroData(user={"x": torch.randn(100, 4)})
    data["movie"].x = canonical["item"].x_feat
    data[RATES].update(canonical[schema.INTERACTS])
    return ToUndirected()(data)


def to_set(pairs):
    return set(map(tuple, pairs.T.tolist()))


def get_visible_pairs(data):
    """Every user-movie pair in any index that a model receives."""
    visible = set()
    for edge_type, store in schema.without_held_out(data).edge_items():
        for key in store:
            if key.endswith("_index") and set(edge_type[::2]) == {"user", "movie"}:
                index = store[key]
                visible |= to_set(index if edge_type[0] == "user" else index.flip(0))
    return visible


def split_links(data, **options):
    options = {"rev_edge_types": REVERSE} | options
    return RandomLinkSplit(0.1, 0.1, edge_types=RATES, **options)(data)


@pytest.mark.parametrize("split", [RandomSplit(), TimeSplit()])
@pytest.mark.parametrize("form", ["plain", "reversed", "renamed", "index", "time"])
def test_own_types_give_the_canonical_split(canonical, own, split, form):
    if form == "reversed":
        del own[RATES]
    elif form == "renamed":
        own["movie", "rated_by", "user"].edge_index = own[REVERSE].edge_index
        del own[REVERSE]
    elif form == "index":
        own[RATES].edge_index = EdgeIndex(own[RATES].edge_index.int())
    elif form == "time":
        own[RATES].edge_time = own[RATES].pop("time")
    before = repr(own)
    data = split(own)
    torch.testing.assert_close(schema.parts(data), schema.parts(split(canonical)))
    assert get_visible_pairs(data) == to_set(data[RATES].edge_index)
    assert schema.to_interaction_data(data) is data
    assert (repr(own), type(own)) == (before, HeteroData)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"disjoint_train_ratio": 0.3},
        {"rev_edge_types": None},
        {"split_labels": True},
        {"key": "y", "add_negative_train_samples": False},
        {"neg_sampling_ratio": 0},
    ],
)
def test_link_split_outputs_partition_the_edges(own, options):
    outputs = split_links(own, **options)
    train, val, test = map(to_set, schema.parts(outputs).values())
    assert train == to_set(outputs[1][RATES].edge_index)
    assert train | val == to_set(outputs[2][RATES].edge_index)
    assert sorted([*train, *val, *test]) == sorted(to_set(own[RATES].edge_index))
    assert get_visible_pairs(outputs) == get_visible_pairs(outputs[0]) == train
    assert torch.equal(schema.pairs(outputs), schema.pairs(outputs[0]))


def test_a_repeated_edge_stays_in_its_earliest_part(own):
    del own[RATES].time
    own[RATES].edge_index = own[RATES].edge_index.repeat(1, 2)
    train, val, test = map(to_set, schema.parts(split_links(own)).values())
    assert len(train | val | test) == len(train) + len(val) + len(test)


def test_edges_with_label_zero_are_hidden(own):
    own[RATES].edge_label = torch.arange(own[RATES].num_edges) % 3
    data = RandomSplit()(own)
    disliked = to_set(own[RATES].edge_index[:, ::3])
    assert to_set(schema.get_hidden_pairs(data)) == disliked
    assert disliked.isdisjoint(to_set(torch.cat([*schema.parts(data).values()], 1)))


def test_ambiguous_edge_types_are_named_and_can_be_selected(own):
    views = "user", "views", "movie"
    own[views].edge_index = torch.cartesian_prod(torch.arange(100), torch.arange(80)).T
    own[views].weight = torch.ones(8000)
    own["movie", "has", "genre"].edge_index = torch.zeros(2, 1).long()
    with pytest.raises(InputError, match=r"'rates'.* or .*'views'.*interaction_type"):
        RandomSplit()(own)
    own.interaction_type = RATES
    data = RandomSplit()(own).to("cpu")
    _, val, test = map(to_set, schema.parts(data).values())
    assert get_visible_pairs(data) == to_set(own[views].edge_index) - val - test
    assert len(data[views].weight) == data[views].edge_index.size(1)


def test_invalid_data_is_refused(own):
    with pytest.raises(InputError, match=r"\(train, val, test\)"):
        schema.parts(split_links(own)[::-1])
    own["movie"].x = own["movie"].x[:5]
    with pytest.raises(InputError, match="between 0 and 4"):
        schema.parts(own)
    del own["user"].x
    with pytest.raises(InputError, match=r"data\['user'\].num_nodes"):
        schema.sizes(own)


def test_a_model_of_the_training_output_fits_with_the_tuple(own):
    outputs = split_links(own, disjoint_train_ratio=0.3)
    for model in LATTICE(outputs[0]), build_model(outputs, make_settings()):
        fit(model, outputs, epochs=20, lr=0.01, progress=False)
        assert evaluate(model, outputs)["recall@20"] > 0.4
    assert item_graph(outputs).x_feat.shape == (80, 32)
    assert list(schema.neighbor_graphs(ModalityKNNGraph()(own))) == ["x"]


def test_a_module_receives_its_own_type_names(own):
    class Encoder(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = SAGEConv((-1, -1), 8)

        def forward(self, x, edge_index):
            return self.conv(x, edge_index)

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.encoder = to_hetero(Encoder(), own.metadata())

        def forward(self, data):
            out = self.encoder(data.x_dict, data.edge_index_dict)
            return out["user"], out["movie"]

    model, outputs = Model(), split_links(own, rev_edge_types=None)
    model(outputs[0])  # Initializes the lazy parameters.
    losses = fit(model, outputs, epochs=5, lr=0.01, progress=False).losses
    assert losses[-1] < losses[0]


@pytest.mark.parametrize("is_split", [False, True])
def test_recommender_accepts_own_data(own, is_split):
    own["movie"].ids = torch.arange(100, 180)
    data = split_links(own) if is_split else own
    recommender = Recommender(epochs=2).fit(data, progress=False)
    assert list(recommender.items[:2]) == ["100", "101"]


def test_recommender_splits_own_data_at_a_cutoff(own):
    recommender = Recommender(model="popular").fit(own, cutoff=0.8, progress=False)
    assert "cutoff=0.8" in recommender.metrics["protocol"]["split"]
