"""Adds items to a run from their content alone."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from pyg_mmrec.artifacts.cold_items import find_inferable_items, infer_added_items
from pyg_mmrec.artifacts.content import center_features
from pyg_mmrec.artifacts.run import Run
from pyg_mmrec.datasets import read_items
from pyg_mmrec.errors import InputError
from pyg_mmrec.io.ids import format_examples
from pyg_mmrec.io.pair_record import merge_keys, resolve_record
from pyg_mmrec.scoring import FilterScorer
from pyg_mmrec.scoring.arrays import encode_json, get_prefixed, pad_rows
from pyg_mmrec.serving.filter_items import extend_filter


def add_new_items(
    run: Run, items: Any, images: Any, features: Mapping[str, Any], **options: Any
) -> Run:
    """`run` and those items of the files that it lacks, encoded as its own were."""
    centers, encoders = get_prefixed(run.arrays, "center"), run.manifest["encoders"]
    if not centers:
        raise InputError("this run uses no item features, so it cannot add new items")
    if unknown := sorted(features.keys() - centers.keys()):
        raise InputError(
            f"unknown modality {format_examples(unknown)}: the run has "
            f"{', '.join(centers)}"
        )
    if images is not None:
        if "image" not in encoders:
            raise InputError("this run encoded no pictures: give `features` instead")
        options["image_model"] = encoders["image"]["model"]
    if items is not None and "text" in encoders and "text" not in features:
        text = encoders["text"]
        options |= {"text": text["columns"], "text_model": text["model"]}
    read = read_items(
        items,
        images=images,
        features=features,
        known_ids=run.get_text("item"),
        default_id_column=run.manifest.get("id_column"),
        **options,
    )

    is_new = run.find_rows("item", read.ids) < 0
    if not is_new.any():
        return run
    start = len(run.get_text("item"))
    rows = start + np.arange(is_new.sum())
    texts = {"item": read.ids, "title": read.titles, "picture": read.pictures}
    changes = {
        f"text.{name}": encode_json([*run.get_text(name), *values[is_new]])
        for name, values in texts.items()
    }
    for name, center in centers.items():
        content = pad_rows(run.arrays[f"content.{name}"], start + len(rows))
        changes[f"content.{name}"] = content
        if (x := read.x_dict.get(name)) is None:
            continue
        if x.size(1) != len(center):
            raise InputError(
                f"the features '{name}' are {x.size(1)} wide, and the run's are "
                f"{len(center)}"
            )
        content[rows] = center_features(x.numpy()[is_new], center)
    changes |= _record_pretrained_pairs(run, rows, read.trained_pairs.values())
    run = _hide_removed_pairs(run.replace_arrays(changes), start)
    if featureless := run.get_text("item")[
        rows[~find_inferable_items(run)[rows]]
    ].tolist():
        raise InputError(
            f"no features for the new item {format_examples(featureless)}: "
            f"give one of the modalities {', '.join(centers)}"
        )
    if isinstance(run.scorer, FilterScorer):
        return extend_filter(run, run.scorer, start)
    return infer_added_items(run, rows)


def _hide_removed_pairs(run: Run, start: int) -> Run:
    """Hides the items from index `start` on from users whose rows were filtered out."""
    if "removed_pairs" not in run.arrays:
        return run
    user, code = run.arrays["removed_pairs"]
    item = run.find_rows("item", run.get_text("removed"))[code]
    user, item = user[item >= start], item[item >= start]
    order = user.argsort(kind="stable")
    ptr, trained = run.arrays["known.ptr"], run.arrays["known.trained"]
    hidden = run.arrays.get("known.hidden", np.zeros_like(trained))
    index = ptr[user[order] + 1]
    return run.replace_arrays(
        {
            "known.ptr": ptr + np.bincount(user + 1, minlength=len(ptr)).cumsum(),
            "known.item": np.insert(run.arrays["known.item"], index, item[order]),
            "known.trained": np.insert(trained, index, False),
            "known.hidden": np.insert(hidden, index, True),
        }
    )


def _record_pretrained_pairs(
    run: Run, rows: np.ndarray, records: Iterable[np.ndarray]
) -> dict[str, np.ndarray]:
    """The arrays that stop `evaluate` from scoring pairs behind the new features."""
    changes = {"pretrained_pairs": (pretrained := run.arrays["pretrained_pairs"])}
    for record in records:
        keys = resolve_record(record, [pretrained, run.hash_trained_pairs()])
        if keys is None:
            unverified = run.arrays.get("unverified_items", rows)
            changes["unverified_items"] = np.union1d(unverified, rows)
        else:
            changes["pretrained_pairs"] = merge_keys(changes["pretrained_pairs"], keys)
    return changes
