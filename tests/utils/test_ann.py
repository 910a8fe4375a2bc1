import logging
import re

import pytest
import torch
import torch.nn.functional as F

from pyg_mmrec.nn import ModalityGraph
from pyg_mmrec.utils import ann, knn, knn_graph

pytest.importorskip("faiss")


def make_clustered_features(size, width):
    latent = torch.randn(40, 12)[torch.randint(40, (size,))] + torch.randn(size, 12)
    return latent @ torch.randn(12, width) + torch.randn(size, width) / 2


def compute_recall(found, exact):
    found, exact = ((e[1] << 32 | e[0])[e[0] != e[1]] for e in (found, exact))
    return float(torch.isin(exact, found).float().mean())


@pytest.fixture
def probes(monkeypatch):
    """The probe count of each index search."""
    seen, original = [], ann.Index.find_candidates
    monkeypatch.setattr(
        ann.Index,
        "find_candidates",
        lambda *args: seen.append(args[-1]) or original(*args),
    )
    return seen


@pytest.mark.parametrize(("width", "k"), [(3, 10), (50, 2), (300, 10), (32, 200)])
def test_finds_nearly_all_neighbors_with_their_exact_cosines(width, k):
    x = make_clustered_features(2500, width)
    x[:40], x[40:50], x[50:60] = x[0].clone(), 0, torch.nan
    (neighbor, center), cosine = knn_graph(x, k, exact=False)
    present = [*range(40), *range(60, 2500)]
    lists = neighbor.view(-1, k)

    assert center.view(-1, k)[:, 0].tolist() == lists[:, 0].tolist() == present
    assert (lists.sort().values.diff() > 0).all()
    expected = F.cosine_similarity(x[neighbor], x[center]).clamp(min=0)
    torch.testing.assert_close(cosine, expected)
    threshold = knn_graph(x, k)[1].view(-1, k)[:, -1:]
    assert (cosine.view(-1, k) >= threshold - 1e-6)[:, 1:].float().mean() > 0.97


def test_row_count_selects_search_and_logged_recall_is_accurate(monkeypatch, caplog):
    caplog.set_level(logging.INFO, "pyg_mmrec")
    x = torch.randn(4000, 48)  # No structure, so a small budget misses many.
    exact = knn_graph(x)[0]
    assert caplog.text == ""
    monkeypatch.setattr(knn, "EXACT_ROWS", 3999)
    monkeypatch.setattr(ann, "_SCAN_BUDGET", 100)
    found = compute_recall(knn_graph(x)[0], exact)
    logged = float(re.search(r"found (.*)%", caplog.text)[1]) / 100
    assert 0.3 < found < 0.9
    assert logged == pytest.approx(found, abs=0.03)
    assert torch.equal(knn_graph(x, exact=True)[0], exact)


def test_rows_with_too_few_candidates_are_searched_exactly(monkeypatch):
    x, original = make_clustered_features(1200, 16), ann.Index.find_candidates
    monkeypatch.setattr(
        ann.Index,
        "find_candidates",
        lambda *args: original(*args).index_fill_(1, torch.arange(3, 50), -1),
    )
    assert compute_recall(knn_graph(x, exact=False)[0], knn_graph(x)[0]) > 0.999


def test_rebuild_starts_from_the_previous_neighbors(probes):
    x = make_clustered_features(1500, 24)
    layer, exact_layer = (
        ModalityGraph(24, 16, skip=0, cached=True, exact=exact).requires_grad_(False)
        for exact in (False, True)
    )
    first = layer(x)[0]
    assert probes[-1] > 0
    probes.clear()
    layer.refresh()
    assert compute_recall(layer(x)[0], first) == 1
    assert probes[-1] == 1  # From tuning. The search itself uses 0 probes.

    layer.lin.weight.normal_()
    layer.refresh()
    exact_layer.load_state_dict(layer.state_dict())
    assert compute_recall(layer(x)[0], exact_layer(x)[0]) > 0.97


def test_missing_faiss_logs_exact_search_estimate(monkeypatch, caplog):
    monkeypatch.setattr(knn, "find_spec", lambda _: None)
    x = make_clustered_features(1500, 16)
    found = knn_graph(x, exact=False)[0]
    assert torch.equal(found, knn_graph(x)[0])
    assert re.search(r"searched exactly.*about \d+ s,.*extra 'ann'", caplog.text)
    assert caplog.records[0].levelno == logging.WARNING
