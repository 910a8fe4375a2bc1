import pickle
import sys

import numpy as np
import pandas as pd
import pytest
import torch

from pyg_mmrec.datasets import OGBGraph, write_synthetic_ogb
from pyg_mmrec.errors import InputError
from pyg_mmrec.loader import MCNLoader
from tests import dense

SIZE = 200


def read_csv(directory, name):
    return torch.tensor(
        pd.read_csv(directory / f"{name}.csv.gz", header=None).to_numpy()
    )


@pytest.fixture
def collab(tmp_path):
    write_synthetic_ogb("ogbl-collab", tmp_path, SIZE)
    return tmp_path / "ogbl_collab"


def test_collab_has_summed_weights_and_ogbs_hits(collab):
    OGBGraph("ogbl-collab", collab.parent)
    dataset = OGBGraph("ogbl-collab", collab.parent)  # Now from OGB's cache.
    graph, edge = dataset.graph, read_csv(collab, "raw/edge").T
    matrix = dense.to_dense(
        edge, read_csv(collab, "raw/edge_weight")[:, 0].float(), SIZE
    )
    ours = dense.to_dense(graph.edge_index, graph.edge_weight, SIZE)
    assert torch.equal(ours, matrix + matrix.T)
    assert graph.is_coalesced()
    batch = next(iter(MCNLoader(graph, [5], weight_attr="edge_weight", batch_size=9)))
    assert ours[tuple(batch.n_id[batch.edge_index])].all()

    scores, part = (graph.x @ graph.x.T).double(), dataset.split["valid"]
    bar = scores[tuple(part["edge_neg"].T)].topk(50).values[-1]
    hits = (scores[tuple(part["edge"].T)] > bar).float().mean().item()
    assert dataset.evaluate(graph.x, "valid") == {"hits@50": pytest.approx(hits)}
    for out, cause in (graph.x[1:], "200 rows"), (graph.x * torch.nan, "not finite"):
        with pytest.raises(InputError, match=cause):
            dataset.evaluate(out)


def test_products_is_scored_by_accuracy(tmp_path):
    write_synthetic_ogb("ogbn-products", tmp_path, SIZE)
    dataset = OGBGraph("ogbn-products", tmp_path)
    assert dataset.graph.is_undirected()
    assert "edge_weight" not in dataset.graph
    out = torch.nn.functional.one_hot(dataset.graph.y[:, 0]).float()
    test = dataset.split["test"]
    out[test[:11]] *= -1
    assert dataset.evaluate(out, "valid") == {"acc": 1}
    assert dataset.evaluate(out) == {"acc": pytest.approx(1 - 11 / len(test))}


def test_a_directed_set_is_made_undirected_and_scored_by_mrr(collab):
    directory = collab.rename(collab.with_name("ogbl_citation2"))
    np.savetxt(directory / "raw/node_year.csv.gz", np.zeros(SIZE), "%d")
    part = {
        "source_node": np.array([1, 1]),
        "target_node": np.array([9, 5]),
        "target_node_neg": np.array([[2, 3, 4], [6, 7, 2]]),
    }
    torch.save(part, directory / "split/time/test.pt")
    dataset = OGBGraph("ogbl-citation2", directory.parent)
    assert dataset.graph.is_undirected()
    mrr = dataset.evaluate(torch.arange(SIZE).unsqueeze(1))["mrr"]
    assert mrr == pytest.approx((1 + 1 / 3) / 2)


def test_splits_saved_by_old_numpy_and_torch_load(collab):
    path, edge = collab / "split/time/test.pt", np.array([[3, 4]])
    torch.save({"edge": edge}, path, _use_new_zipfile_serialization=False)
    path.write_bytes(path.read_bytes().replace(b"numpy._core.", b"numpy.core."))
    split = OGBGraph("ogbl-collab", collab.parent).split
    assert split["test"]["edge"].tolist() == [[3, 4]]


def test_safe_loading_stays_on(collab):
    torch.save({"edge": pd.Timestamp(0)}, collab / "split/time/test.pt")
    with pytest.raises(pickle.UnpicklingError, match="Weights only"):
        OGBGraph("ogbl-collab", collab.parent)


def test_no_version_check_runs(collab):
    OGBGraph("ogbl-collab", collab.parent)
    assert sys.modules["ogb.version"].check_outdated is None
    assert "outdated" not in sys.modules


@pytest.mark.parametrize("name", ["ogbg-molhiv", "ogbn-mag", "collab"])
def test_other_data_sets_are_refused_before_importing_ogb(monkeypatch, name):
    monkeypatch.delattr("pyg_mmrec.datasets.ogb._import_ogb")
    with pytest.raises(InputError, match="one type of edge"):
        OGBGraph(name)
