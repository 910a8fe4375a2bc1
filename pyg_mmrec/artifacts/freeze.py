"""Turns a trained model and its data into the arrays that serving needs."""

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import HeteroData

from pyg_mmrec import schema
from pyg_mmrec.artifacts.content import center_features, compute_center
from pyg_mmrec.errors import InputError
from pyg_mmrec.evaluation import embed
from pyg_mmrec.models import RecommenderModel
from pyg_mmrec.nn.pair_heads import HEADS
from pyg_mmrec.scoring import SCORER_CLASSES, EmbeddingScorer
from pyg_mmrec.scoring.arrays import encode_json
from pyg_mmrec.utils import group_by

_RIDGE = 3.0  # In mean eigenvalues; chosen on held-out users.


def get_scorer_kind(model: RecommenderModel) -> str:
    """The name that a run records for the model's scorer, which must be built in."""
    scorer_class, head = embed.get_scorer_class(model), embed.get_head(model)
    kinds: dict[object, str] = {cls: kind for kind, cls in SCORER_CLASSES.items()}
    if scorer_class in kinds and (head is None or type(head) in HEADS.values()):
        return kinds[scorer_class]
    name = (type(head) if scorer_class in kinds else scorer_class).__name__
    raise InputError(
        f"{type(model).__name__} scores with {name}, which a run cannot store, as it "
        f"opens without the model's source: use a built-in scorer or head, or train "
        f"with `pyg_mmrec.fit` and measure with `pyg_mmrec.evaluate`"
    )


def freeze_model(model: RecommenderModel, data: HeteroData) -> dict[str, np.ndarray]:
    """The arrays of the model's scorer, with those for new users and reasons."""
    with embed.set_eval_mode(model):
        scorer = embed.make_scorer(model, data)
        arrays = {**scorer.arrays, **model.get_serving_arrays(data)}
        if isinstance(scorer, EmbeddingScorer) and "taste" not in arrays:
            arrays["taste"] = _compute_history_embeddings(scorer, schema.pairs(data))
    return {
        name: x.float().contiguous().numpy(force=True) if isinstance(x, Tensor) else x
        for name, x in arrays.items()
    }


def freeze_data(data: HeteroData) -> dict[str, np.ndarray]:
    """The IDs and the known pairs, hidden ones included."""
    texts = {side: schema.ids(data, side) for side in ("user", "item")}
    texts |= {"title": schema.titles(data), "picture": schema.pictures(data)}
    arrays = {
        f"text.{name}": encode_json(values.tolist()) for name, values in texts.items()
    }

    hidden = schema.get_hidden_pairs(data)
    user, item = torch.cat([*schema.parts(data).values(), hidden], dim=1).cpu()
    ptr, order = group_by(user, schema.sizes(data)[0])
    arrays["known.ptr"] = ptr.numpy()
    arrays["known.item"] = item[order].int().numpy()
    arrays["known.trained"] = (order < schema.pairs(data).size(1)).numpy()
    if hidden.numel():
        arrays["known.hidden"] = (order >= len(order) - hidden.size(1)).numpy()
    removed_user, removed_id = schema.get_removed_item_pairs(data)
    if len(removed_user):
        codes, ids = pd.factorize(removed_id)
        arrays["removed_pairs"] = np.stack([removed_user, codes]).astype(np.int32)
        arrays["text.removed"] = encode_json(ids.tolist())
    return arrays


def freeze_content(data: HeteroData) -> dict[str, np.ndarray]:
    """The features, in the form that new items are compared with."""
    arrays = {}
    for name, x in schema.features(data).items():
        values = (x.float() if x.dtype == torch.bfloat16 else x).numpy(force=True)
        arrays[f"center.{name}"] = center = compute_center(values)
        arrays[f"content.{name}"] = center_features(values, center)
    return arrays


def _compute_history_embeddings(scorer: EmbeddingScorer, pairs: Tensor) -> Tensor:
    """For each item, the vector of a user who has only that item."""
    user, item = (torch.as_tensor(scorer.arrays[side]) for side in ("user", "item"))
    item, pairs = item.T, pairs.to(item.device)
    count = pairs[1].bincount(minlength=len(item))
    if scorer.head is not None:
        # A head's users and items share no space, so average the item's own users.
        order = group_by(pairs[1], len(item))[1]
        mean = F.embedding_bag(pairs[0, order], user, count.cumsum(0) - count)
        return mean.where(count.unsqueeze(1) > 0, user[pairs[0].unique()].mean(0))
    # The ridge regression that scores a user's items 1 and all others 0 is linear in
    # the history, so it can be solved once for each item.
    trained = item[count > 0].double()
    gram = trained.T @ trained
    gram /= gram.diagonal().mean()
    gram.diagonal().add_(_RIDGE)
    return item @ (gram.inverse() * (1 + _RIDGE)).to(item.dtype)
