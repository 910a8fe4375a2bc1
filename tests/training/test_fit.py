from dataclasses import asdict

import pytest
import torch
from torch_geometric.nn import Linear

from benchmarks.graph_learning import make_hidden_signal_data, measure_graph_quality
from pyg_mmrec import evaluate, fit, schema
from pyg_mmrec.errors import DivergenceError, InputError
from pyg_mmrec.models import DCN, LATTICE, MF, NCF, Hybrid, LightGCN
from pyg_mmrec.training import build_model, make_settings, run_experiment
from pyg_mmrec.training.settings import restore_settings


class PlainFactors(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.user, self.item = torch.nn.Embedding(300, 24), torch.nn.Embedding(200, 24)

    def forward(self):
        return self.user.weight / 100, self.item.weight / 100


class PlainFactorsWithData(PlainFactors):
    def forward(self, data):
        assert list(schema.parts(data)) == ["train"]
        return super().forward()


def train_model(data, **settings):
    model = build_model(data, make_settings(backbone="ngcf", **settings))
    history = fit(model, data, progress=False, epochs=3, **settings)
    return model.state_dict(), history.scores


@pytest.mark.parametrize("own", [PlainFactors, PlainFactorsWithData])
@pytest.mark.parametrize("wrapped", [False, True])
def test_trains_a_users_module(data, own, wrapped):
    model = LATTICE(data, own()) if wrapped else own()
    before = evaluate(model, data)["recall@20"]
    fit(model, data, progress=False, epochs=30, lr=0.5)
    assert evaluate(model, data)["recall@20"] > 2 * before


def test_the_seed_decides_the_result(data):
    state = torch.get_rng_state()
    first = train_model(data, seed=1)
    assert torch.equal(torch.get_rng_state(), state)
    torch.manual_seed(99)
    torch.testing.assert_close(train_model(data, seed=1), first, rtol=0, atol=0)
    assert train_model(data, seed=2)[1] != first[1]


def test_test_labels_change_no_choice_and_no_weight(data):
    first = train_model(data)
    data[schema.INTERACTS].test_edge_index = torch.randint(200, (2, 77))
    torch.testing.assert_close(train_model(data), first, rtol=0, atol=0)


def test_stops_early_and_restores_the_best_epoch(data):
    model = LATTICE(data)
    history = fit(model, data, progress=False, lr=0.05, patience=3, eval_every=2)
    assert len(history.losses) == history.best_epoch + 6 < 200
    assert evaluate(model, data, "val")["recall@20"] == max(history.scores.values())


def test_the_last_epoch_is_always_validated(data):
    assert list(fit(MF(data), data, progress=False, epochs=3, eval_every=5).scores) == [
        3
    ]


@pytest.mark.parametrize("relearn", [False, True])
def test_graph_parameters_are_updated(data, relearn):
    model = LATTICE(data, relearn=relearn)
    before = [p.clone() for p in model.conv.parameters()]
    fit(model, data, progress=False, epochs=2, eval_every=2, batch_size=256)
    for old, new in zip(before, model.conv.parameters(), strict=True):
        assert (new.cpu() - old).abs().max() > (0.001 if relearn else 0.01)


@pytest.mark.parametrize("model", ["lattice", "mf"])
def test_a_loss_that_is_not_finite_stops_training(data, model):
    with pytest.raises(DivergenceError, match="not finite"):
        run_experiment(data, make_settings(model=model, lr=1e30, batch_size=256))


def test_small_data_gets_small_batches():
    sizes = [make_settings(model="mf").batch_size_for(n) for n in (100, 2400, 10**6)]
    assert sizes == [32, 100, 2048]
    assert make_settings(batch_size="500").batch_size_for(100) == 500


def test_a_module_with_lazy_layers(data):
    class Lazy(PlainFactors):
        def __init__(self):
            super().__init__()
            self.lin = Linear(-1, 24)

        def forward(self, data):
            return self.user.weight / 10, self.lin(data["item"].text_feat)

    losses = fit(Lazy(), data, progress=False, epochs=3).losses
    assert losses[-1] < losses[0]


def test_the_python_defaults_are_the_command_lines(data):
    built = build_model(data, make_settings(model="lattice"))
    torch.manual_seed(0)
    torch.testing.assert_close(LATTICE(data)(), built())


def test_the_graph_learns_a_hidden_signal():
    data = make_hidden_signal_data(seed=0)
    learned, frozen = (
        measure_graph_quality(data, skip=skip, epochs=30) for skip in (0.5, 1)
    )
    assert learned["recall"] > frozen["recall"]
    assert learned["purity"] > 2 * frozen["purity"]
    assert learned["noise"] < 0.49


@pytest.mark.parametrize("model_class", [MF, NCF, DCN, LightGCN, Hybrid])
def test_fit_uses_the_defaults_of_the_model_name(data, model_class):
    settings = make_settings(model=model_class.__name__.lower(), epochs=1)
    expected = fit(build_model(data, settings), data, False, **settings.for_fit())
    torch.manual_seed(0)
    assert fit(model_class(data), data, False, epochs=1).losses == expected.losses


def test_fit_keeps_the_initial_weights(data):
    model = MF(data)
    initial = model.item_emb.detach().clone()
    fit(model, data, progress=False, epochs=1, lr=1e-9, seed=5)
    torch.testing.assert_close(model.item_emb.cpu(), initial)


def test_saved_settings_may_hold_unused_values():
    saved = asdict(make_settings("paper", model="mf")) | {"num_layers": 7}
    assert restore_settings(MF, saved) == make_settings("paper", model="mf")


def test_paper_preset():
    settings = make_settings("paper", model="lightgcn", l2="1e-4")
    assert (settings.batch_size, settings.lr, settings.l2) == (1024, 5e-4, 1e-4)
    assert settings.lr_decay**50 == pytest.approx(0.96)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"lrr": 1}, "unknown setting 'lrr'"),
        ({"model": "x"}, "unknown model"),
        ({"model": "mf", "backbone": "ngcf"}, "model=mf has no setting 'backbone'"),
        ({"model": "mf", "num_layers": 2}, "belongs to .*lightgcn, ngcf"),
        ({"hidden_channels": 16}, "model=hybrid has no .* belongs to lattice"),
        ({"adjacency": "mean"}, "model=hybrid has no setting 'adjacency'"),
        ({"backbone": "lightgcn", "dropout": 0}, "lattice has no setting 'dropout'"),
        ({"model": "filter", "lr": 0.1}, "model=filter has no setting 'lr'"),
        ({"model": "popular", "k": 5}, "model=popular has no setting 'k'"),
        ({"batch_size": 0}, "above 0"),
        ({"epochs": 0}, "above 0"),
        ({"epochs": "1.5"}, "an integer"),
        ({"lr": "nan"}, "finite"),
        ({"model": "lattice", "skip": 2}, "at most 1"),
        ({"model": "lattice", "relearn": "maybe"}, "true or false"),
        ({"device": "cuda:99"}, "not available"),
    ],
)
def test_bad_settings_are_refused(data, given, message):
    with pytest.raises(InputError, match=message):
        run_experiment(data, make_settings(**given))
