"""Converts the manifests of earlier run formats to the current one."""

from typing import Any

from pyg_mmrec.io.storage import ENCODER_V1

_FORMAT_2_SCORERS = {
    "hybrid": "filter",
    "filter": "filter",
    "ncf": "head",
    "dcn": "head",
    "popular": "popular",
}


def migrate_format_2(manifest: dict[str, Any]) -> None:
    """Updates `manifest` in place. The arrays need no change, and lists stay equal."""
    for encoder in manifest["encoders"].values():
        encoder["model"] += ENCODER_V1
    model = manifest["settings"]["model"]
    manifest["scorer"] = _FORMAT_2_SCORERS.get(model, "embedding")
    manifest["ties_by_index"] = True
