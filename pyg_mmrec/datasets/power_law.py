"""Synthetic data of any size, for measuring how costs grow."""

import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from pyg_mmrec import schema
from pyg_mmrec.errors import InputError

_LATENT, _CLUSTER_SIZE, _GENRE_SIZE = 32, 200, 25
_ITEM_EXPONENT, _USER_EXPONENT = 0.75, 0.5  # Of a degree's rank.
_MIN_DEGREE, _IN_CLUSTER_SHARE = 3, 0.8
_BLOCK_ROWS = 1 << 12


def write_power_law(
    folder: str | os.PathLike[str],
    num_users: int,
    num_items: int,
    num_interactions: int,
    widths: Mapping[str, int] | None = None,
    seed: int = 0,
) -> Path:
    """Writes a synthetic data directory with power-law degrees and clustered features.

    Each 200 items form a cluster, and each 25 clusters a genre. A modality is a noisy
    linear function of both, in float16. A user has at least three items, and draws 80%
    of them from two clusters, weighted by popularity. IDs are independent of all this.

    Args:
        folder: A new or empty directory, for :func:`~pyg_mmrec.load_data` to read.
        num_users: The number of users.
        num_items: The number of items. Each has an interaction.
        num_interactions: The number of distinct pairs.
        widths: The size of each modality's features. By default ``text`` and ``image``
            are 128 wide.
        seed: The same seed gives the same files.
    """
    minimum, maximum = _MIN_DEGREE * num_users + num_items, num_users * num_items // 10
    if min(num_users, num_items) < 1 or not minimum <= num_interactions <= maximum:
        raise InputError(
            f"the interactions must be at least 3 for each user and 1 for each item, "
            f"and at most a tenth of all pairs (got {num_interactions:,})"
        )
    folder, rng = Path(folder), np.random.default_rng(seed)
    folder.mkdir(parents=True, exist_ok=True)
    if any(folder.iterdir()):
        raise InputError(f"{folder} is not empty: choose another directory")
    cluster = rng.permutation(num_items) // _CLUSTER_SIZE
    keys = _draw_pairs(rng, num_users, cluster, num_interactions)
    user, item = np.divmod(keys, num_items)
    pyarrow.csv.write_csv(
        pa.table({"userID": user, "itemID": item}),
        folder / "synthetic.inter",
        pyarrow.csv.WriteOptions(delimiter="\t"),
    )
    widths = {"text": 128, "image": 128} if widths is None else widths
    for name, width in widths.items():
        _write_features(rng, folder / f"{name}{schema.FEATURES}.npy", cluster, width)
    return folder


def _draw_pairs(
    rng: np.random.Generator, num_users: int, cluster: np.ndarray, count: int
) -> np.ndarray:
    """Distinct keys ``user * num_items + item``, ascending."""
    num_items, by_cluster = len(cluster), cluster.argsort(kind="stable")
    popularity = (rng.permutation(num_items) + 10.0) ** -_ITEM_EXPONENT
    cumulative = np.append(0, popularity[by_cluster].cumsum())
    bounds = np.append(cumulative[:-1:_CLUSTER_SIZE], cumulative[-1])
    weights = np.diff(bounds) / cumulative[-1]
    preferred = rng.choice(len(weights), (num_users, 2), p=weights)
    activity = (rng.permutation(num_users) + 10.0) ** -_USER_EXPONENT

    def draw_keys(user: np.ndarray, in_cluster_share: float) -> np.ndarray:
        selected = preferred[user, rng.integers(2, size=len(user))]
        is_inside = rng.random(len(user)) < in_cluster_share
        low = bounds[selected] * is_inside
        high = np.where(is_inside, bounds[selected + 1], cumulative[-1])
        index = cumulative.searchsorted(rng.uniform(low, high), "right") - 1
        return user * num_items + by_cluster[index.clip(max=num_items - 1)]

    # Each item's first user prefers its cluster, if any user does.
    by_preference = preferred[:, 0].argsort(kind="stable")
    first, end = preferred[by_preference, 0].searchsorted([cluster, cluster + 1])
    index = rng.integers(first, np.maximum(end, first + 1)) % num_users
    keys = np.sort(by_preference[index] * num_items + np.arange(num_items))
    in_cluster_share = _IN_CLUSTER_SHARE
    while True:
        degree = np.bincount(keys // num_items, minlength=num_users)
        draw_count = (_MIN_DEGREE - degree).clip(min=0)
        if not draw_count.any():
            if len(keys) == count:
                return keys
            draw_count = rng.multinomial(count - len(keys), activity / activity.sum())
            # Active users exhaust their clusters.
            in_cluster_share *= len(keys) < count * 0.99
        new_keys = draw_keys(np.arange(num_users).repeat(draw_count), in_cluster_share)
        keys = np.sort(np.append(keys, new_keys))
        keys = keys[np.diff(keys, prepend=-1) > 0]


def _write_features(
    rng: np.random.Generator, path: Path, cluster: np.ndarray, width: int
) -> None:
    def draw_normal(*shape: int) -> np.ndarray:
        return rng.standard_normal(shape, np.float32)

    num_clusters = cluster.max() + 1
    genre = np.arange(num_clusters) // _GENRE_SIZE
    centers = draw_normal(genre[-1] + 1, _LATENT)[genre]
    centers += draw_normal(num_clusters, _LATENT)
    mixing = draw_normal(_LATENT, width) / _LATENT**0.5
    out = np.lib.format.open_memmap(path, "w+", np.float16, (len(cluster), width))
    for start in range(0, len(cluster), _BLOCK_ROWS):
        selected = cluster[start : start + _BLOCK_ROWS]
        latent = centers[selected] + draw_normal(len(selected), _LATENT)
        noise = draw_normal(len(selected), width) / 2
        out[start : start + len(selected)] = latent @ mixing + noise
    out.flush()
