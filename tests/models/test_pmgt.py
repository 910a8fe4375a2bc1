import pytest
import torch
import torch.nn.functional as F
from torch_geometric.data import Data

from pyg_mmrec.errors import InputError
from pyg_mmrec.models import PMGT, pmgt
from tests import dense_pmgt as dense
from tests.dense import assert_same


@pytest.fixture
def model():
    return PMGT({"text": 5, "image": 3}, channels=24, context_size=7)


def make_inputs(rows, num_nodes=30):
    x_dict = {"text": torch.randn(num_nodes, 5), "image": torch.randn(num_nodes, 3)}
    x_dict["image"][::3] = 0
    mask = torch.arange(8) <= torch.randint(8, (rows, 1))
    return x_dict, torch.randint(num_nodes, (rows, 8)), mask


def test_equals_the_equations(model):
    x_dict, context, mask = make_inputs(5)
    x = dense.apply_modality_attention(model.fuse, x_dict)[context]
    states = dense.map_contexts(dense.apply_encoder, model.encoder, x, mask)
    used = [p for name, p in model.named_parameters() if "feature_loss" not in name]
    expected = F.normalize(model.lin(states[:, 0]))
    assert_same(model(x_dict, context, mask), expected, used, atol=3e-5, rtol=1e-4)


def test_masking(model, monkeypatch):
    x_dict, context, mask = make_inputs(6000, num_nodes=2000)
    seen = {}
    model.encoder.register_forward_pre_hook(lambda _, args: seen.update(shown=args))
    totals = model.feature_loss.totals
    monkeypatch.setattr(
        model.feature_loss,
        "totals",
        lambda *args: seen.update(loss=args) or totals(*args),
    )
    with torch.no_grad():
        model.forward_masked(x_dict, context, mask)
        original = model.fuse(x_dict)[context]
    (tokens, _, slots), (_, labels, counted) = seen["shown"], seen["loss"]
    masked = torch.zeros_like(mask).scatter(1, slots[:, 1:], counted)
    changed, hidden = (tokens != original).any(2), ~tokens.any(2)

    assert not masked[:, 0].any()
    assert not (masked & ~mask).any()
    assert not (changed & ~masked).any()
    assert masked.sum() / mask[:, 1:].sum() == pytest.approx(0.2, abs=0.01)
    assert hidden.sum() / masked.sum() == pytest.approx(0.8, abs=0.02)
    assert (changed & ~hidden).sum() / masked.sum() == pytest.approx(0.1, abs=0.02)
    assert torch.equal(labels["text"], x_dict["text"][context.gather(1, slots[:, 1:])])


def test_nothing_is_masked_outside_training(model):
    batch = make_inputs(9)
    embedding, loss = model.eval().forward_masked(*batch)
    torch.testing.assert_close(embedding, model(*batch))
    assert loss == 0


def test_a_saved_model_embeds_any_graph_repeatably(model, tmp_path):
    graph = Data(edge_index=torch.randint(1, 50, (2, 300)), num_nodes=50)
    graph.text_feat, graph.image_feat = make_inputs(1, 50)[0].values()
    graph.text_feat[0] = 0  # Isolated, and without any modality.
    state = torch.get_rng_state()
    embeddings = model.embed(graph)
    assert torch.equal(state, torch.get_rng_state())
    assert model.training
    torch.testing.assert_close(embeddings.norm(dim=1), torch.ones(50))

    model.save(tmp_path / pmgt.WEIGHTS)
    assert torch.equal(PMGT.load(tmp_path).embed(graph), embeddings)


def test_bad_files(model, tmp_path, monkeypatch):
    path = tmp_path / "model"
    with monkeypatch.context() as patch:
        patch.setattr(pmgt, "_FORMAT", 2)
        model.save(path)
    with pytest.raises(InputError, match="newer"):
        PMGT.load(path)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(InputError, match=str(path)):
        PMGT.load(path)
