from dataclasses import dataclass, field
from functools import partial
from typing import Literal

import pytest
import torch
import torch.nn.functional as F

from pyg_mmrec import Recommender, fit, register_model, schema
from pyg_mmrec.errors import InputError
from pyg_mmrec.models import LATTICE, MF, RecommenderModel
from pyg_mmrec.training import Settings, build_model, make_settings


class Factors(RecommenderModel):
    @dataclass
    class Config:
        channels: int = 8
        mode: Literal["sum", "Mean"] = "sum"
        widths: list[int] = field(default_factory=lambda: [4, 2])
        label: str = "Text"
        margin: float | None = None
        lr: float = 0.05

    presets = {"wide": {"channels": 16, "epochs": 2}}  # noqa: RUF012

    def __init__(self, data, options):
        super().__init__(data, options)
        assert list(schema.parts(data)) == ["train"]
        self.user_emb = torch.nn.Embedding(self.num_users, options.channels)
        self.item_emb = torch.nn.Embedding(self.num_items, options.channels)

    def forward(self):
        return self.user_emb.weight, self.item_emb.weight


def train_model(data, model_class, **given):
    model = build_model(data, make_settings(model=model_class))
    return model, fit(model, data, progress=False, **{"epochs": 2} | given)


def test_text_is_converted_to_the_config_types():
    given = {
        "channels": "4",
        "mode": "mean",
        "widths": "1, 2",
        "label": "Aa",
        "margin": "0",
    }
    config = make_settings(model=Factors, **given).make_config()
    assert config == Factors.Config(4, "Mean", [1, 2], "Aa", 0.0)


def test_defaults_come_from_the_config_then_the_preset_then_the_arguments():
    settings = make_settings("wide", model=Factors, epochs=5)
    assert (settings.lr, settings.channels, settings.epochs) == (0.05, 16, 5)
    assert Settings(model="lattice", k=20).k == 20


@pytest.mark.parametrize(
    ("preset", "given", "message"),
    [
        ("paper", {"model": Factors}, "choose from default, wide"),
        ("default", {"model": Factors, "k": 3}, "has no setting 'k'"),
        ("default", {"model": Factors, "lr": -1}, "above 0"),
        ("default", {"model": Factors, "widths": "a"}, "must be an integer"),
        ("default", {"model": torch.nn.Linear}, "not a subclass"),
        ("default", {"model": "missing.py:Model"}, "no such file"),
        ("default", {"model": "json:Missing"}, "has no class"),
        ("default", {"model": "no_such_package.x:Model"}, "cannot import"),
    ],
)
def test_bad_settings_are_refused(preset, given, message):
    with pytest.raises(InputError, match=message):
        make_settings(preset, **given)


def test_dotted_path_resolves_to_the_class():
    assert make_settings(model="pyg_mmrec.models:MF").model == "mf"


def test_registration_refuses_a_taken_name_and_an_undecorated_config():
    with pytest.raises(InputError, match="belongs to MF"):
        register_model("MF")(Factors)

    class Undecorated(MF):
        class Config(MF.Config):
            extra: int = 1

    with pytest.raises(InputError, match="@dataclass"):
        register_model("undecorated")(Undecorated)


def test_hooks_run_in_order_and_terms_are_logged(data):
    calls = []

    class Hooked(Factors):
        def make_loader(self, data, batch_size):
            assert list(schema.parts(data)) == ["train"]
            return [torch.arange(5)]

        def get_parameter_groups(self, lr):
            calls.append(lr)
            user, item = self.parameters()
            return [{"params": [user]}, {"params": [item], "lr": 0.0}]

        def on_epoch_start(self, epoch):
            calls.append((epoch, self.training))

        def compute_loss(self, batch):
            user, item = self()
            return {"user": user[batch].square().mean(), "item": item.square().mean()}

        def fit_validation(self, data):
            calls.append(list(schema.parts(data)))

    _, history = train_model(data, Hooked)
    assert calls == [0.05, (1, True), (2, True), ["train", "val"]]
    user, item = history.loss_terms.values()
    assert user[2] < user[1]
    assert item[2] == item[1]
    assert history.losses == pytest.approx([user[n] + item[n] for n in (1, 2)])


def test_custom_loss_keeps_its_batch_size_on_large_data(data):
    sizes = set()

    class Pointwise(Factors):
        def compute_loss(self, batch):
            sizes.add(len(batch.user))
            user, item = self()
            return F.softplus(
                -(user[batch.user] * item[batch.positive_item]).sum(1)
            ).mean()

    train_model(data, Pointwise, large=True, batch_size=50, epochs=1)
    assert max(sizes) == 50


@pytest.mark.parametrize("loss", [torch.ones(2), {}, {"loss": 1.0, "term": 1.0}])
def test_malformed_loss_is_refused(data, loss):
    class Malformed(Factors):
        def compute_loss(self, batch):
            return loss

    with pytest.raises(InputError, match="compute_loss must return"):
        train_model(data, Malformed)


def test_plain_module_uses_its_own_loss_and_reports_unused_parameters(data, caplog):
    class Plain(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.user, self.item = (
                torch.nn.Embedding(n, 4) for n in schema.sizes(data)
            )

        def forward(self):
            return self.user.weight, self.item.weight

        def compute_loss(self, batch):
            return self.user(batch.user).square().mean()

    history = fit(Plain(), data, progress=False, epochs=2)
    assert history.unused_parameters == ["item.weight"]
    assert "never got a gradient: item.weight" in caplog.text


def test_lattice_runs_the_epoch_hook_of_its_backbone(data):
    epochs = []

    class Backbone(MF):
        def on_epoch_start(self, epoch):
            epochs.append(epoch)

    fit(LATTICE(data, Backbone(data)), data, progress=False, epochs=2)
    assert epochs == [1, 2]


def test_compiled_model_gets_the_settings_of_fit(data):
    losses = []
    for wrap in lambda model: model, partial(torch.compile, backend="eager"):
        torch.manual_seed(0)
        history = fit(wrap(MF(data)), data, progress=False, epochs=1, l2=5.0)
        losses.append(history.losses[0])
    assert losses[1] == pytest.approx(losses[0])


def test_unregistered_class_is_saved_and_initialized(data, tmp_path):
    recommender = Recommender(Factors, epochs=1).fit(data, out=tmp_path, progress=False)
    loaded = Recommender.load(tmp_path)
    assert loaded.recommend(3).equals(recommender.recommend(3))
    with pytest.raises(InputError, match="unknown model"):
        loaded.fit(data)
    init = torch.randn(200, 8)
    model = build_model(data, make_settings(model=Factors), init)
    assert torch.equal(model.item_emb.weight, init)
