from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from threadpoolctl import threadpool_info

from pyg_mmrec.evaluation import rank_metrics
from pyg_mmrec.scoring import Query, numpy_backend
from pyg_mmrec.scoring.top_k import compute_tie_keys
from tests.scoring import MatrixScorer, compute_list_metrics

NO_PAIRS = np.empty(0, int), np.empty(0, int)


def rank_matrix(scores, k, ties_by_index=False):
    scorer = MatrixScorer({"scores": scores})
    scorer.ties_by_index = ties_by_index
    return scorer.rank_items(Query("users", np.arange(len(scores)), NO_PAIRS), k)


@pytest.mark.parametrize("ties_by_index", [False, True])
@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
@pytest.mark.parametrize("seed", range(40))
def test_equals_a_full_sort(seed, convert, ties_by_index, monkeypatch):
    monkeypatch.setattr(numpy_backend, "_BLOCK_SCORES", 1)
    random = np.random.default_rng(seed)
    shape = random.integers(1, 80), int(2 ** random.uniform(0, 11))
    k = int(2 ** random.uniform(0, 7))
    scores = random.standard_normal(shape).round(seed % 4).astype(np.float32)  # Ties.
    scores[random.random(shape) < random.random((shape[0], 1)) * 1.2] = -np.inf

    user, item = np.indices(shape)
    keys = item if ties_by_index else compute_tie_keys(user, item)
    order = np.lexsort((keys, -scores))[:, :k]
    top = np.take_along_axis(scores, order, 1)
    row, rank = np.isfinite(top).nonzero()
    found = rank_matrix(convert(scores), k, ties_by_index)
    np.testing.assert_equal(found, (row, order[row, rank], rank, top[row, rank]))


@pytest.mark.parametrize("negatives", [None, 900])
def test_screened_and_sampled_rankings_follow_the_tie_rule(backend, negatives):
    user, item = torch.randint(3, (90, 2)).float(), torch.randint(4, (900, 2)).float()
    ranked = rank_matrix((user @ item.T).numpy(), 12).item.reshape(90, 12)[10:]
    rows = torch.arange(80).repeat_interleave(2)
    held_out = torch.stack([rows, torch.tensor(ranked[:, [3, 11]]).flatten()])
    expected = compute_list_metrics(torch.tensor(ranked), held_out, [5, 12])
    held_out[0] += 10
    seen = held_out[:, :0]
    found = rank_metrics(user, item, held_out, seen, [5, 12], negatives=negatives)
    assert found == pytest.approx(expected)


def test_concurrent_callers_get_their_own_lists_and_restore_blas(monkeypatch):
    monkeypatch.setattr(numpy_backend, "_count_cores", lambda: 3)
    monkeypatch.setattr(numpy_backend, "_BLOCK_SCORES", 1)
    tables = np.random.default_rng(0).random((8, 200, 50), np.float32)
    before = threadpool_info()
    with ThreadPoolExecutor(4) as pool:
        found = pool.map(lambda x: rank_matrix(x, 1).item, tables)
    np.testing.assert_equal(np.array(list(found)), tables.argmax(2))
    assert threadpool_info() == before
