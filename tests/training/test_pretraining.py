import numpy as np
import pytest
import torch
from torch_geometric.data import Data

from pyg_mmrec import evaluate, fit, schema
from pyg_mmrec.datasets.pretrained import read_embeddings, write_embeddings
from pyg_mmrec.errors import InputError
from pyg_mmrec.io.pair_record import hash_pairs
from pyg_mmrec.models import MF
from pyg_mmrec.training import build_model, make_settings
from pyg_mmrec.training.item_graph import hold_out_edges, item_graph
from pyg_mmrec.training.pretrain_settings import PretrainSettings
from pyg_mmrec.training.pretraining import pretrain
from pyg_mmrec.training.pretraining_task import PretrainingTask
from pyg_mmrec.transforms import CoInteractionGraph, ModalityKNNGraph, RandomSplit

SMALL = {"channels": 24, "progress": False, "epochs": 4, "device": "cpu"}


def compute_neighbor_purity(embeddings, taste):
    nearest = (embeddings @ embeddings.T).fill_diagonal_(-9).argmax(1)
    return (taste[nearest] == taste).float().mean()


def to_edge_set(edge_index):
    return set(map(tuple, edge_index.T.tolist()))


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_recovers_planted_clusters(data, preset):
    graph = item_graph(data, CoInteractionGraph(min_count=2))
    model, history = pretrain(graph, preset, **SMALL, batch_size=32, lr=5e-3)
    assert history.losses[-1] < history.losses[0]
    assert max(history.scores.values()) > 0.65
    assert compute_neighbor_purity(model.embed(graph), data["item"].taste) > 0.6


def test_the_seed_decides_and_held_out_pairs_do_not(data):
    def weights(data, seed):
        return pretrain(item_graph(data), **SMALL | {"epochs": 1}, seed=seed)[
            0
        ].lin.weight

    assert torch.equal(weights(data, 0), weights(schema.without_held_out(data), 0))
    assert not torch.equal(weights(data, 0), weights(data, 1))


def test_held_out_edges_leave_in_both_directions(data):
    graph = item_graph(data, CoInteractionGraph(max_neighbors=20))
    rest, held_out = hold_out_edges(graph)
    gone = to_edge_set(held_out) | to_edge_set(held_out.flip(0))
    assert len(gone) > 100
    assert to_edge_set(rest.edge_index) == to_edge_set(graph.edge_index) - gone
    assert len(rest.edge_weight) == rest.num_edges


@pytest.mark.parametrize("in_batch", [True, False])
def test_an_epoch_visits_each_target_once_with_a_neighbour(data, in_batch):
    graph = item_graph(data, CoInteractionGraph(min_count=4))
    task = PretrainingTask(graph, PretrainSettings(channels=24, in_batch=in_batch))
    ends = [
        b.n_id[
            b.edge_label_index
            if in_batch
            else torch.stack([b.src_index, b.dst_pos_index])
        ]
        for b in task.loader
    ]
    pairs = torch.cat(ends, dim=1)
    assert torch.equal(pairs[0].sort().values, task.graph.edge_index[1].unique())
    assert pairs.size(1) < graph.num_nodes
    assert to_edge_set(pairs.flip(0)) <= to_edge_set(task.graph.edge_index)


def test_ready_graph_replaces_features(data):
    data = ModalityKNNGraph()(data)
    del data["item"].text_feat
    sketch = torch.nn.functional.normalize(item_graph(data).text_feat)
    assert compute_neighbor_purity(sketch, data["item"].taste) > 0.8


def test_unusable_input(data):
    graph = item_graph(data)
    for given, cause in [
        ({"heads": 5}, "must divide"),
        ({"num_neighbors": "a"}, "like 10,5,2"),
        ({"num_neighbors": [3, 0]}, "positive"),
        ({"l2": 1}, "unknown setting"),
    ]:
        with pytest.raises(InputError, match=cause):
            pretrain(graph, **given)
    with pytest.raises(InputError, match="too few"):
        pretrain(item_graph(data, CoInteractionGraph(min_count=999)))
    with pytest.raises(InputError, match="needs features"):
        pretrain(Data(edge_index=graph.edge_index, num_nodes=200))


def test_hash_pairs_never_change():
    users, items = np.array(["7", "ü"], object), np.array(["007", "7"], object)
    keys = hash_pairs(users, items, torch.tensor([[0, 1], [1, 0]]))
    assert keys.tolist() == [7009496175269908352, 6161725294607431313]


@pytest.fixture
def run(data, tmp_path):
    embeddings = torch.nn.functional.normalize(torch.randn(200, 24))
    write_embeddings(tmp_path / "embeddings.npz", data, embeddings)
    return tmp_path, embeddings


@pytest.mark.parametrize("name", ["ncf", "dcn", "mf", "lightgcn", "lattice"])
def test_init_initializes_the_item_table(data, run, name):
    folder, embeddings = run
    for channels in 24, 32, 16:
        model = build_model(data, make_settings(model=name, channels=channels), folder)
        table = getattr(model, "backbone", model).item_emb.detach()
        if channels >= 24:
            assert torch.equal(table[:, :24], embeddings)
        else:
            products = torch.stack([(x @ x.T).flatten() for x in (table, embeddings)])
            assert products.corrcoef()[0, 1] > 0.85


def test_embeddings_and_overlap_go_by_original_id(data, run):
    folder, embeddings = run
    renumbered = data.clone()
    renumbered["item"].ids = np.array([*map(str, range(199, 0, -1)), "new"], object)
    for key in schema.PARTS.values():
        item = renumbered[schema.INTERACTS][key][1]
        item.copy_(199 - item)
    found, _ = read_embeddings(folder, renumbered)
    assert torch.equal(found[:-1], embeddings[1:].flip(0))
    assert not found[-1].any()
    with pytest.raises(InputError, match="pre-trained on"):
        read_embeddings(folder, RandomSplit(seed=1)(renumbered))
    renumbered["item"].ids = np.array([f"x{n}" for n in range(200)], object)
    with pytest.raises(InputError, match="match none"):
        read_embeddings(folder, renumbered)


def test_a_later_split_cannot_leak_into_pretrained_features(data, run, tmp_path):
    data["item"].pmgt_feat, trained = read_embeddings(run[0], data)
    data.trained_pairs = {"pmgt": trained}
    other = RandomSplit(seed=1)(data)
    for use in fit, evaluate:
        with pytest.raises(InputError, match="'pmgt' were pre-trained on"):
            use(MF(other), other)

    # Embeddings that were made from those inherit their pairs.
    write_embeddings(tmp_path / "second.npz", other, run[1])
    with pytest.raises(InputError, match="pre-trained on"):
        read_embeddings(tmp_path / "second.npz", other)


@pytest.mark.parametrize(
    ("name", "metric", "floor"), [("ncf", "recall@20", 0.3), ("dcn", "auc", 0.68)]
)
def test_downstream_models_learn_from_a_good_start(data, name, metric, floor):
    settings = make_settings(model=name, channels=32, lr=0.01, epochs=12, patience=12)
    model = build_model(data, settings, torch.eye(32)[data["item"].taste])
    fit(model, data, False, **settings.for_fit())
    assert evaluate(model, data)[metric] > floor
