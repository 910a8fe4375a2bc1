"""Measures how well a saved recommender serves users and items that it never saw.

A fifth of the users and a tenth of the items are kept out of training. The run is
refitted on the remaining training pairs, as by default, and is scored on the validation
pairs. The data's test part is never read.
"""

import pandas as pd
import torch
from torch_geometric.data import HeteroData

from benchmarks.measure import make_cell
from pyg_mmrec import Recommender, schema

K = 20
SETTINGS = {"model": "lattice", "epochs": 30, "eval_every": 5, "skip": 1}


def compute_recall(found: pd.DataFrame, expected: pd.DataFrame) -> float:
    merged = expected.merge(found.astype({"user": int, "item": int}), how="left")
    return merged["rank"].notna().groupby(merged["user"]).mean().mean()


def measure_cases(data: HeteroData, **settings) -> dict[str, tuple[float, float]]:
    """Each case's Recall@20, beside that of popular or of random items."""
    num_users, num_items = schema.sizes(data)
    random = torch.Generator().manual_seed(0)
    is_new_user = torch.rand(num_users, generator=random) < 0.2
    # The new items get the last rows, so that the others' rows are their ids.
    new_index, num_old = (
        torch.randperm(num_items, generator=random),
        num_items * 9 // 10,
    )
    x_dict = {name: x[new_index.argsort()] for name, x in schema.features(data).items()}

    def select_pairs(part: str, new_user: bool, new_item: bool) -> pd.DataFrame:
        user, item = schema.pairs(data, part)
        item = new_index[item]
        is_selected = (is_new_user[user] == new_user) & ((item >= num_old) == new_item)
        return pd.DataFrame(
            {"user": user[is_selected].numpy(), "item": item[is_selected].numpy()}
        )

    train, val = (select_pairs(part, False, False) for part in ("train", "val"))
    old = {name: x[:num_old] for name, x in x_dict.items()}
    seen = schema.make_data(torch.tensor(train.to_numpy().T), num_users, num_old, old)
    ours = Recommender(**settings).fit(seen, progress=False)
    both = ours, Recommender("popular").fit(seen, progress=False)
    assert ours.metrics["refit"]

    def score_new_users(recommender: Recommender, size: int) -> float:
        shuffled = select_pairs("train", True, False).sample(frac=1, random_state=0)
        lists = [
            recommender.recommend(history=items[:size], k=K, block=items).assign(user=u)
            for u, items in shuffled.groupby("user")["item"].agg(list).items()
        ]
        return compute_recall(pd.concat(lists), select_pairs("val", True, False))

    scores = [r.evaluate(val, K)[f"recall@{K}"] for r in both]
    results = {
        "Trained users": tuple(scores),
        "New users, from all their items": tuple(
            score_new_users(r, num_old) for r in both
        ),
        "New users, from 3 items": tuple(score_new_users(r, 3) for r in both),
    }
    has_content = sum(x[num_old:].nan_to_num().any(1) for x in x_dict.values()) > 0
    new = torch.arange(num_old, num_items)[has_content]
    ours.add_items(
        features={
            name: pd.DataFrame({"item": new.numpy(), "x": list(x[new].float().numpy())})
            for name, x in x_dict.items()
        }
    )
    expected = pd.concat([select_pairs(part, False, True) for part in ("train", "val")])
    among_new = compute_recall(ours.recommend(k=K, candidates=new), expected)
    results["New items, among the new ones"] = among_new, K / len(new)
    among_all = compute_recall(ours.recommend(k=K), expected)
    results["New items, among all"] = among_all, K / num_items
    after = ours.evaluate(val, K)[f"recall@{K}"]
    results["Trained users, after the new items join"] = after, scores[1]
    return results


def table(bench):
    for name in bench.select_parts(bench.select_datasets("beauty", "movielens")):
        found = measure_cases(
            bench.load_dataset(name), **SETTINGS | bench.quick_settings
        )
        for case, (value, floor) in found.items():
            yield {
                "Case": case,
                name: make_cell(value),
                f"Floor on {name}": make_cell(floor),
            }
