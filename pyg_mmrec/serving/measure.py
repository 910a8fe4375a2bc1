"""Measures a saved run on pairs that it has not trained on."""

import numpy as np
import pandas as pd
import torch

from pyg_mmrec.artifacts.run import EXCLUDED_KINDS, Run
from pyg_mmrec.errors import InputError
from pyg_mmrec.evaluation.ranking import Metrics, evaluate_scorer
from pyg_mmrec.evaluation.sample import UserSample
from pyg_mmrec.io.ids import format_examples
from pyg_mmrec.io.pair_record import hash_pairs
from pyg_mmrec.scoring.arrays import Pairs
from pyg_mmrec.scoring.top_k import find_hits


def evaluate_new_pairs(
    run: Run, ids: Pairs, hidden_ids: Pairs, lengths: list[int], skip_unknown: bool
) -> Metrics:
    """Ranks all items but the user's trained and hidden ones, for distinct ID pairs.

    `hidden_ids` are the pairs that the new data hides, besides those that the run does.
    """
    user, item = run.find_rows("user", ids[0]), run.find_rows("item", ids[1])
    known = (user >= 0) & (item >= 0)
    if not (known.any() if skip_unknown else known.all()):
        side, unknown = "user", pd.unique(ids[0][user < 0]).tolist()
        if not unknown:
            side, unknown = "item", pd.unique(ids[1][item < 0]).tolist()
        advice = (
            "`skip_unknown=True` leaves them out" if known.any() else "none is left"
        )
        raise InputError(
            f"unknown {side} {format_examples(unknown)}: {(~known).sum():,} pairs "
            f"have an ID that the run lacks, and {advice}"
        )
    user, item = user[known], item[known]
    _refuse_trained(run, user, item)

    hidden = np.stack(
        [run.find_rows("user", hidden_ids[0]), run.find_rows("item", hidden_ids[1])]
    )
    hidden = hidden[:, (hidden >= 0).all(0)]
    users = np.arange(len(run.get_text("user")))
    seen = np.hstack([np.stack(run.get_known_pairs(users, EXCLUDED_KINDS)), hidden])
    held_out, excluded = map(torch.from_numpy, (np.stack([user, item]), seen))
    sample = UserSample.from_pairs(held_out, excluded, len(users), None)
    values = evaluate_scorer(run.scorer, sample, lengths)
    has_hidden = hidden.size > 0 or "known.hidden" in run.arrays
    protocol = {
        "split": "new pairs",
        "candidates": "all items",
        "excluded": ["train", "hidden"] if has_hidden else ["train"],
        "pairs": len(user),
        "skipped": len(known) - len(user),
    }
    return Metrics(values, protocol)


def _refuse_trained(run: Run, user: np.ndarray, item: np.ndarray) -> None:
    users, items = run.get_text("user"), run.get_text("item")
    trained = run.get_known_pairs(np.arange(len(users)), ["trained"])
    seen = {"trained": find_hits((user, item), trained)}
    if len(pretrained := run.arrays["pretrained_pairs"]):
        keys = hash_pairs(users, items, np.stack([user, item]))
        seen["uses embeddings that were pre-trained"] = np.isin(keys, pretrained)
    if (unverified := run.arrays.get("unverified_items")) is not None:
        seen["uses embeddings that may have been pre-trained"] = np.isin(
            item, unverified
        )
    for reason, overlap in seen.items():
        if overlap.any():
            first = overlap.argmax()
            raise InputError(
                f"the run {reason} on {overlap.sum():,} of these {len(user):,} pairs, "
                f"such as user {users[user[first]]!r} with item "
                f"{items[item[first]]!r}, and they would inflate the metrics: give "
                f"only new pairs"
            )
