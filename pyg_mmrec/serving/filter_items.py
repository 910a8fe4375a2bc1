"""Extends the arrays of a filter or a hybrid with items that have no interactions.

Each term is built as training builds it for such an item: no count, no low-rank term
and no users, but whitened features and edges in the content graph. The other items'
vectors and mutual edges stay as they are, so their scores do not change.
"""

import numpy as np
import torch
from scipy.sparse import coo_array
from torch import Tensor

from pyg_mmrec.artifacts.content import restore_directions
from pyg_mmrec.artifacts.run import Run
from pyg_mmrec.scoring import FilterScorer
from pyg_mmrec.scoring.arrays import get_prefixed, normalize_rows, pad_rows
from pyg_mmrec.scoring.hops import CONTENT
from pyg_mmrec.utils import add_graphs, normalize_graph, pair_dot, top_k, whiten

# The arguments of `whiten` in training.
_SEARCH_RANK, _SEARCH_POWER, _FEATURE_POWER, _LEARNED_POWER = 256, 0.25, 0.5, 0.25
_ALIGNMENT_ROWS = 20_000
# Fitted to the trained vectors of cold items on MovieLens, Beauty and synthetic data.
_CONTENT_EDGE_WEIGHT, _NEIGHBOR_GAIN, _RESIDUAL_GAIN = 0.5, 0.85, 0.52


def extend_filter(run: Run, scorer: FilterScorer, start: int) -> Run:
    """Adds the items from index `start` on, whose IDs and content `run` already has."""
    arrays, item_count = run.arrays, len(run.get_text("item"))
    views, spans = scorer.weights["views"], scorer.spans
    history = pad_rows(arrays["view.taste"], item_count)
    item = pad_rows(arrays["view.columns"].T, item_count)
    changes = {"count": pad_rows(arrays["count"], item_count)}
    incoming = coo_array((item_count - start, item_count), dtype=np.float32)

    for view, span in zip(views, spans, strict=True):
        if (name := view["modality"]) is None:
            continue
        x = restore_directions(arrays[f"content.{name}"], arrays[f"center.{name}"])
        history[start:, span] = item[start:, span] = _whiten_like(
            x, item[:start, span], _FEATURE_POWER
        )
        edge_key, weight_key = f"hop.{CONTENT}{name}", f"hop_weight.{CONTENT}{name}"
        edges, weight = _connect_items(
            x, arrays[edge_key], start, run.manifest["settings"]["k"]
        )
        weight *= run.manifest["modality_weights"][name]
        for key, added in (edge_key, edges), (weight_key, weight):
            old = arrays[key]
            changes[key] = np.concatenate([old, added], axis=-1, dtype=old.dtype)
        is_new = edges[0] >= start
        index = edges[0, is_new] - start, edges[1, is_new]
        incoming += coo_array((weight[is_new], index), incoming.shape)

    if "item" in arrays:  # The hybrid's learned vectors, and its last two views.
        learned = pad_rows(arrays["item"].T, item_count)
        learned[start:] = _estimate_learned_vectors(run, incoming)
        length = np.linalg.norm(learned[run.count_item_pairs() > 0], axis=1).mean()
        plain, whitened = spans[-2:]
        history[start:, plain], item[start:, plain] = (
            learned[start:],
            learned[start:] / length,
        )
        history[start:, whitened] = item[start:, whitened] = _whiten_like(
            learned, item[:start, whitened], _LEARNED_POWER
        )
        changes["item"] = np.ascontiguousarray(learned.T)
    changes |= {"view.taste": history, "view.columns": np.ascontiguousarray(item.T)}
    return run.replace_arrays(changes)


def _estimate_learned_vectors(run: Run, incoming: coo_array) -> np.ndarray:
    """The backbone's output for items whose only edges are the `incoming` ones.

    LightGCN's output is one propagation of its neighbours' outputs plus a residual,
    which is mostly the ID embedding. That of such an item gets only its neighbours'
    gradients, so it points along their residuals, and Adam makes its length typical.
    """
    item, start = run.arrays["item"].T, run.arrays["item"].shape[1]
    weights = get_prefixed(run.arrays, "hop_weight")
    user, column = run.arrays["hop.users"]
    weight = (np.bincount(user)[user] * run.arrays["count"][column]) ** -0.5
    shape = start, len(run.arrays["user"])
    by_item = coo_array((weight.astype(np.float32), (column, user)), shape)
    residual = item - by_item @ run.arrays["user"]
    for name, edges in get_prefixed(run.arrays, "hop").items():
        if name.startswith(CONTENT):
            graph = coo_array((weights[name], tuple(edges)), (start, start))
            residual -= _CONTENT_EDGE_WEIGHT * (graph @ item)
    length = np.linalg.norm(residual, axis=1).mean()
    neighbors = incoming.tocsr()[:, :start]
    own_term = _RESIDUAL_GAIN * length * normalize_rows(neighbors @ residual)
    return _NEIGHBOR_GAIN * (neighbors @ item) + own_term


def _whiten_like(x: np.ndarray, stored: np.ndarray, power: float) -> np.ndarray:
    """The whitened rows of `x` after those of `stored`, in the basis of `stored`."""
    start = len(stored)
    whitened = whiten(torch.from_numpy(x), stored.shape[1], power).numpy()
    sample = slice(0, start, start // _ALIGNMENT_ROWS + 1)
    rotation = np.linalg.lstsq(whitened[sample], stored[sample], rcond=1e-3)[0]
    return normalize_rows(whitened[start:] @ rotation)


def _connect_items(
    x: np.ndarray, stored_edges: np.ndarray, start: int, k: int
) -> tuple[np.ndarray, np.ndarray]:
    """The new items' edges in the normalised content graph of all items.

    An earlier item's nearest neighbours are among its stored ones and the new items, so
    only similarities with a new item need a search.

    Returns:
        The targets and sources as ``[2, edges]``, and the weights.
    """
    vectors = whiten(torch.from_numpy(x), _SEARCH_RANK, _SEARCH_POWER)
    present = vectors.any(1).nonzero().flatten()
    old, new = present[present < start], present[present >= start]
    if len(new) == 0:
        return np.empty((2, 0), np.int64), np.empty(0, np.float32)
    candidates = torch.cat(
        [
            torch.tensor(stored_edges, dtype=torch.long),
            _search_neighbors(vectors, old, new, k),
            _search_neighbors(vectors, new, present, k),
        ],
        dim=1,
    )
    candidates = candidates[:, candidates[0] != candidates[1]]
    cosine = pair_dot(vectors, vectors, candidates[0], candidates[1])
    candidates = candidates[:, np.lexsort((-cosine.numpy(), candidates[0].numpy()))]
    target = candidates[0].contiguous()
    rank = torch.arange(len(target)) - torch.searchsorted(target, target)
    edges = candidates[:, rank < k - 1]
    graph = add_graphs([edges, edges.flip(0)], torch.ones(2 * edges.size(1)), len(x))
    edges, weight = normalize_graph(*graph, len(x))
    is_new = (edges >= start).any(0)
    return edges[:, is_new].numpy(), weight[is_new].numpy()


def _search_neighbors(vectors: Tensor, rows: Tensor, pool: Tensor, k: int) -> Tensor:
    """``(row, neighbour)`` pairs of each of `rows` with its `k` nearest in `pool`."""
    found = top_k(vectors[rows], vectors[pool], min(k, len(pool)))[1]
    return torch.stack([rows.repeat_interleave(found.size(1)), pool[found.flatten()]])
