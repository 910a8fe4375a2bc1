"""Evaluation and serving share a model's scorer and the tie rule."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from pandas.testing import assert_frame_equal

from pyg_mmrec import Recommender, evaluate, fit, schema
from pyg_mmrec.datasets import synthetic_catalogue
from pyg_mmrec.errors import InputError
from pyg_mmrec.models import MF, Filter
from pyg_mmrec.nn import DCNHead, NCFHead
from pyg_mmrec.transforms import RandomSplit
from tests.scoring import MatrixScorer
from tests.shop import fit_shop


class NegatedMF(MF):
    scorer_class = MatrixScorer

    def get_scorer_arrays(self):
        return {"scores": -self.user_emb @ self.item_emb.T}


class CustomHead(NCFHead):
    pass


def make_head_model(head_class):
    class HeadModel(MF):
        def __init__(self, data, channels):
            super().__init__(data, channels)
            self.head = head_class(channels)

    return HeadModel


@pytest.mark.parametrize("name", ["filter", "popular"])
@pytest.mark.parametrize("large", [False, True])
def test_stored_metrics_equal_those_of_the_served_lists(name, large, tmp_path):
    """Sparse data without features has many equal scores."""
    pairs = schema.pairs(synthetic_catalogue(400, 900, 30, items_per_user=4))
    data = RandomSplit()(schema.make_data(pairs, 400, 900))
    Recommender(name, large=large).fit(data, refit=False, progress=False, out=tmp_path)
    served = Recommender.load(tmp_path)
    user, item = schema.pairs(data, "test").numpy()
    found = served.evaluate(pd.DataFrame({"user": user, "item": item}))
    assert found == pytest.approx(served.metrics["test"])
    assert served.recommend(k=20).duplicated(["user", "score"]).sum() > 100


def test_equal_scores_favor_no_item_in_served_lists():
    user = torch.arange(2000)
    data = schema.make_data(torch.stack([user, user * 0]), 2000, 41)
    data[schema.INTERACTS].val_edge_index = torch.tensor([[0], [1]])
    served = Recommender("popular").fit(data, progress=False)
    lists = served.recommend(k=4)
    assert (lists["score"] == 0).all()
    assert lists["item"].value_counts().between(150, 250).sum() == 40

    # The order of two items depends on neither the batch nor the candidates.
    full = served.recommend(7, k=40)["item"]
    found = served.recommend(7, k=40, candidates=range(0, 41, 3))["item"]
    assert found.tolist() == full[full.isin(found)].tolist()
    assert full[:4].tolist() == lists["item"][lists["user"] == "7"].tolist()


def test_format_2_orders_ties_by_index_also_after_saving(tmp_path):
    fit_shop("popular", out=tmp_path)
    manifest = tmp_path / "run.json"
    text = manifest.read_text().replace('"format": 3', '"format": 2')
    manifest.write_text(text.replace('"scorer"', '"unused"'))
    Recommender.load(tmp_path).save(tmp_path / "again")
    for directory in tmp_path, tmp_path / "again":
        lists = Recommender.load(directory).recommend("u3", k=100)
        expected = lists.sort_values(["score", "item"], ascending=[False, True])
        assert lists["item"].tolist() == expected["item"].tolist()


def test_a_custom_scorer_is_used_in_validation_and_test(data):
    model = NegatedMF(data, 16)
    history = fit(model, data, progress=False, epochs=3, lr=0.05)
    recall = evaluate(model, data, "val")["recall@20"]
    assert recall == pytest.approx(history.scores[history.best_epoch])
    model.scorer_class = None
    assert evaluate(model, data, "val")["recall@20"] > 2 * recall


@pytest.mark.parametrize("model", [NegatedMF, make_head_model(CustomHead)])
def test_a_scorer_that_a_run_cannot_store_is_refused(data, model, monkeypatch):
    monkeypatch.delattr("pyg_mmrec.training.experiment.train_model")
    with pytest.raises(InputError, match=r"(MatrixScorer|CustomHead), which a run"):
        Recommender(model).fit(data, progress=False)


@pytest.mark.parametrize(
    "model", [make_head_model(DCNHead), type("Own", (Filter,), {})]
)
def test_a_custom_model_with_a_built_in_scorer_is_served(data, model, tmp_path):
    trained = Recommender(model, epochs=1).fit(data, progress=False, out=tmp_path)
    assert_frame_equal(Recommender.load(tmp_path).recommend(), trained.recommend())


@pytest.mark.parametrize("name", ["hybrid", "lattice", "dcn"])
def test_answering_imports_no_torch(name, tmp_path):
    fit_shop(name, settings={"epochs": 1}, out=tmp_path)
    code = (
        "import sys; from pyg_mmrec import Recommender;"
        "r = Recommender.load(sys.argv[1]);"
        "r.recommend(explain=True); r.recommend(history='001'); r.similar();"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path], check=True)


def test_frames_from_blocks_equal_those_of_the_constructor():
    """Serving builds them with `pandas.api.internals`."""
    found = fit_shop("popular").recommend(titles=True)
    expected = pd.DataFrame(found.to_dict("list")).astype({"score": np.float32})
    assert_frame_equal(found, expected)
