"""What every registered model must do, the example of a user's model included."""

import json
import pickle
from pathlib import Path

import pandas as pd
import pytest

from pyg_mmrec import Recommender, schema
from pyg_mmrec.datasets import synthetic_catalogue
from pyg_mmrec.models import get_registered_models
from pyg_mmrec.models.registry import resolve_model
from pyg_mmrec.training import loop, make_settings
from pyg_mmrec.transforms import RandomSplit
from tests.settings import select_settings

resolve_model(f"{Path(__file__).parents[2]}/examples/own_model.py:DropoutGCN")
pytestmark = pytest.mark.parametrize("name", list(get_registered_models()))
DATA = RandomSplit()(synthetic_catalogue(300, 200, num_tastes=20, items_per_user=14))


def fit_recommender(name, epochs=3, **options):
    settings = select_settings(
        name, epochs=epochs, channels=32, lr=0.02, patience=epochs
    )
    return Recommender(**settings).fit(DATA, progress=False, **options)


def test_recovers_planted_pattern(name):
    metrics = fit_recommender(name, epochs=15, refit=False).metrics
    recall, floor = metrics["test"]["recall@20"], metrics["popular"]["recall@20"]
    if name == "popular":
        assert recall == floor > 0.1  # Chance is 20 of 200 items.
    else:
        assert recall > 1.5 * floor
    assert not [notice for notice in metrics["notes"] if "gradient" in notice]


def test_resumes_exactly(name, tmp_path, monkeypatch):
    expected, train_epoch, epochs = fit_recommender(name), loop.train_epoch, []

    def interrupt_second_epoch(task, epoch):
        epochs.append(epoch)
        if len(epochs) == 2:
            raise KeyboardInterrupt
        return train_epoch(task, epoch)

    monkeypatch.setattr(loop, "train_epoch", interrupt_second_epoch)
    if get_registered_models()[name].uses_gradients:
        with pytest.raises(KeyboardInterrupt):
            fit_recommender(name, out=tmp_path)
    resumed = fit_recommender(name, out=tmp_path, resume=True)
    assert epochs[:3] in ([], [1, 2, 2])
    for key in "val", "test", "history", "loss_terms":
        assert resumed.metrics[key] == expected.metrics[key]
    assert resumed.recommend().equals(expected.recommend())


def test_serves_the_lists_that_were_evaluated(name, tmp_path):
    expected = fit_recommender(name, refit=False, out=tmp_path).metrics["test"]
    user, item = schema.pairs(DATA, "test").numpy()
    pairs = pd.DataFrame({"user": user, "item": item})
    assert Recommender.load(tmp_path).evaluate(pairs) == pytest.approx(
        {metric: value for metric, value in expected.items() if "@" in metric}
    )


def test_settings_round_trip(name):
    for preset in "default", *get_registered_models()[name].presets:
        settings = make_settings(preset, model=name)
        assert make_settings(
            **json.loads(json.dumps(settings.to_dict()))
        ).to_dict() == (settings.to_dict())
        assert pickle.loads(pickle.dumps(settings)) == settings
