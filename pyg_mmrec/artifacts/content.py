"""Finds the trained items whose content is nearest to an untrained item's."""

import tempfile
from collections.abc import Iterator, Mapping
from importlib.util import find_spec

import numpy as np

from pyg_mmrec.scoring.arrays import Arrays, normalize_rows
from pyg_mmrec.scoring.numpy_backend import NumpyBackend
from pyg_mmrec.scoring.top_k import select_top_k

_NEIGHBORS = 5  # Chosen on held-out items.
_BLOCK_ROWS, _BLOCK_ELEMENTS, _MAX_IN_MEMORY_ELEMENTS = 1024, 1 << 22, 1 << 25
_EXACT_POOL, _EXACT_ROWS = 50_000, 4096  # Above both, an index is faster.


def compute_center(x: np.ndarray) -> np.ndarray:
    """The mean direction of the rows that have the modality."""
    total, count = np.zeros(x.shape[1], np.float32), 0
    for rows in _iterate_unit_rows(x):
        total, count = total + rows.sum(0), count + int(rows.any(1).sum())
    return total / max(count, 1)


def center_features(x: np.ndarray, center: np.ndarray) -> np.ndarray:
    """Unit rows around `center`, as they are stored. A missing row is zero.

    Unrelated items then have a cosine near 0, which is also what a missing modality
    gives, so an item isn't drawn to others merely because both have a picture. A large
    result is mapped from a temporary file.
    """
    blocks = (
        normalize_rows(rows - center * rows.any(1, keepdims=True)).astype(np.float16)
        for rows in _iterate_unit_rows(x)
    )
    if x.size <= _MAX_IN_MEMORY_ELEMENTS:
        return np.concatenate(list(blocks))
    with tempfile.TemporaryFile() as file:
        file.writelines(block.tobytes() for block in blocks)
        file.flush()
        return np.asarray(np.memmap(file, np.float16, "c", shape=x.shape))


def restore_directions(content: np.ndarray, center: np.ndarray) -> np.ndarray:
    """Inverts :func:`center_features`: unit rows, or zero for a missing one."""
    restored = np.empty_like(content)
    for start in range(0, len(content), _BLOCK_ROWS):
        rows = content[start : start + _BLOCK_ROWS].astype(np.float32)
        # The positive root of |center + length * row| = 1.
        overlap = rows @ center
        length = np.sqrt((overlap**2 + 1 - center @ center).clip(min=0)) - overlap
        rows = (center + length[:, None] * rows) * rows.any(1, keepdims=True)
        restored[start : start + _BLOCK_ROWS] = rows
    return restored


def find_nearest_items(
    content: Arrays, weights: Mapping[str, float], rows: np.ndarray, pool: np.ndarray
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Searches `pool` by the weighted sum of the modalities' cosines.

    Returns:
        The neighbours of each of `rows`, and each modality's share of its cosines.
    """
    width = sum(x.shape[1] for x in content.values())
    if len(pool) > _EXACT_POOL and len(rows) > _EXACT_ROWS and find_spec("faiss"):
        candidates = _search_index(content, rows, pool)
    else:
        blocks = np.array_split(pool, len(pool) * width // _MAX_IN_MEMORY_ELEMENTS + 1)
        candidates = np.hstack(
            [_search_pool(content, weights, rows, block) for block in blocks]
        )

    step = _BLOCK_ELEMENTS // (candidates.shape[1] * width) + 1
    spans = [slice(start, start + step) for start in range(0, len(rows), step)]
    cosines = {
        name: np.float32(weights[name])
        * np.concatenate(
            [
                np.einsum(
                    "rf,rnf->rn", x[rows[span]], x[candidates[span]], dtype=np.float32
                )
                for span in spans
            ]
        )
        for name, x in content.items()
    }
    score = np.where(candidates < 0, -np.inf, sum(cosines.values()))
    order = np.argsort(-score, axis=1, kind="stable")[:, :_NEIGHBORS]
    sums = {
        name: np.take_along_axis(cosine, order, 1).sum(1).clip(min=0)
        for name, cosine in cosines.items()
    }
    total = np.maximum(sum(sums.values()), np.float32(1e-12))
    neighbors = np.take_along_axis(candidates, order, 1)
    return neighbors, {name: x / total for name, x in sums.items()}


def _search_pool(
    content: Arrays, weights: Mapping[str, float], rows: np.ndarray, pool: np.ndarray
) -> np.ndarray:
    known = np.hstack([x[pool] for x in content.values()], dtype=np.float32)

    def score_rows(span: slice) -> np.ndarray:
        query = [
            x[rows[span]].astype(np.float32) * weights[m] for m, x in content.items()
        ]
        return np.hstack(query) @ known.T

    lists = select_top_k(score_rows, (len(rows), len(pool)), _NEIGHBORS, NumpyBackend())
    return pool[lists.item].reshape(len(rows), -1)


def _search_index(content: Arrays, rows: np.ndarray, pool: np.ndarray) -> np.ndarray:
    """Candidates from an index of each modality, and -1 in place of a repeat."""
    import torch

    from pyg_mmrec.utils.ann import Index
    from pyg_mmrec.utils.features import UnitRows

    candidates = [np.broadcast_to(pool[:_NEIGHBORS], (len(rows), _NEIGHBORS))]
    for x in map(torch.from_numpy, content.values()):
        known = UnitRows(x, torch.from_numpy(np.isin(np.arange(len(x)), pool)))
        if len(known) <= _EXACT_ROWS:
            candidates.append(_search_pool({"": x.numpy()}, {"": 1}, rows, pool))
            continue
        index = Index(known)
        probes = index.get_max_probes(_NEIGHBORS)
        found = index.find_candidates(x, torch.from_numpy(rows), _NEIGHBORS, probes)
        candidates.append(known.node[found].numpy())
    joined = np.sort(np.hstack(candidates))
    joined[:, 1:][joined[:, 1:] == joined[:, :-1]] = -1
    return joined


def _iterate_unit_rows(x: np.ndarray) -> Iterator[np.ndarray]:
    """Unit rows in blocks, since the features may be too large to copy."""
    for start in range(0, len(x), _BLOCK_ROWS):
        # In float64, so that no square overflows.
        rows = x[start : start + _BLOCK_ROWS].astype(np.float64)
        rows[np.isnan(rows[:, 0])] = 0
        yield normalize_rows(rows).astype(np.float32)
