import pytest
import torch
import torch.nn.functional as F

from pyg_mmrec.nn import (
    ContextEncoder,
    DiversityAttention,
    EdgeLoss,
    FeatureLoss,
    ModalityAttention,
)
from tests import dense_pmgt as dense
from tests.dense import assert_same

TOLERANCE = {"atol": 3e-5, "rtol": 1e-4}
MASK = torch.arange(6) < torch.tensor([[6], [1], [4], [2]])
LAYERS = [
    (DiversityAttention, dense.apply_attention),
    (ContextEncoder, dense.apply_encoder),
]


@pytest.fixture
def x_dict():
    text, image = 9 * torch.randn(7, 5), torch.randn(7, 3)
    text[[1, 2]], image[[2, 3]] = 0, torch.nan
    return {"text": text, "image": image}


@pytest.mark.parametrize("names", [["text", "image"], ["image"]])
def test_modality_attention(x_dict, names):
    x_dict = {name: x_dict[name] for name in names}
    layer = ModalityAttention({name: x.size(1) for name, x in x_dict.items()}, 4)
    out = layer(dict(reversed(x_dict.items())))
    assert_same(out, dense.apply_modality_attention(layer, x_dict), layer.parameters())
    assert not out[2].any()


def test_modality_attention_propagates_partial_nan(x_dict):
    layer = ModalityAttention({"text": 5, "image": 3}, 4)
    x_dict["text"][0, 1] = torch.nan
    assert layer(x_dict).isnan().any(1).tolist() == [True] + [False] * 6
    with pytest.raises(ValueError, match="Got the modalities"):
        layer({"text": x_dict["text"]})


@pytest.mark.parametrize(("kind", "equation"), LAYERS)
@pytest.mark.parametrize(("channels", "heads", "beta"), [(24, 2, 0.2), (12, 1, 0)])
def test_attention_equals_the_equations(backend, kind, equation, channels, heads, beta):
    layer = kind(channels, heads=heads, beta=beta)
    x = torch.randn(4, 6, channels, requires_grad=True)
    inputs = x, *layer.parameters()
    expected = dense.map_contexts(equation, layer, x, MASK)
    assert_same(layer(x, MASK), expected, inputs, **TOLERANCE)

    slots = torch.tensor([[0, 5], [0, 3], [2, 2], [1, 0]])
    expected = dense.map_contexts(equation, layer, x, MASK)
    expected = expected.take_along_dim(slots.unsqueeze(2), 1)
    assert_same(layer(x, MASK, slots), expected, inputs, **TOLERANCE)


@pytest.mark.parametrize("kind", [DiversityAttention, ContextEncoder])
def test_padding_changes_no_output(kind):
    layer, x = kind(24), torch.randn(4, 6, 24)
    padded = F.pad(x.where(MASK.unsqueeze(2), torch.nan), (0, 0, 0, 3), value=1e30)
    out = layer(padded, F.pad(MASK, (0, 3)))
    torch.testing.assert_close(out, F.pad(layer(x, MASK), (0, 0, 0, 3)))
    torch.testing.assert_close(out[2:3, :4], layer(x[2:3, :4]))
    out.sum().backward()
    assert all(p.grad.isfinite().all() for p in layer.parameters())
    assert not layer(x, MASK & False).any()


def test_attention_rejects_invalid_shapes():
    with pytest.raises(ValueError, match="must divide"):
        DiversityAttention(9, heads=2)
    with pytest.raises(ValueError, match="boolean mask"):
        DiversityAttention(8)(torch.randn(4, 5, 8), MASK)
    with pytest.raises(ValueError, match="context_size"):
        ContextEncoder(8, context_size=4)(torch.randn(4, 6, 8))


def test_edge_loss_with_given_negatives():
    h, t, n = (
        torch.randn(5, *shape, requires_grad=True) for shape in ([4], [4], [3, 4])
    )
    positive_term = F.logsigmoid(F.cosine_similarity(h, t))
    negative_term = F.logsigmoid(-F.cosine_similarity(h[:, None], n, dim=2)).mean(1)
    assert_same(
        EdgeLoss(negative_weight=2)(h, t, n),
        (-positive_term - 2 * negative_term).mean(),
        [h, t, n],
    )


def test_edge_loss_in_batch():
    h, t = (torch.randn(5, 4, requires_grad=True) for _ in range(2))
    logits = F.cosine_similarity(h[:, None], t, dim=2) / 0.3
    expected = sum(F.cross_entropy(x, torch.arange(5)) for x in (logits, logits.T)) / 2
    assert_same(EdgeLoss(0.3)(h, t), expected, [h, t])


def test_feature_loss(x_dict):
    layer = FeatureLoss(4, {"text": 5, "image": 3})
    for weight in layer.parameters():
        torch.nn.init.normal_(weight)
    state, mask = torch.randn(7, 4, requires_grad=True), torch.arange(7) != 5
    expected = dense.compute_feature_loss(layer, state, x_dict, mask)
    assert_same(layer(state, x_dict, mask), expected, [state, *layer.parameters()])
    assert layer(state, x_dict, mask & False) == 0
