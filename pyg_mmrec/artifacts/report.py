"""One HTML page about a run, with its charts and pictures inside."""

import base64
import io
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pyg_mmrec.artifacts.run import Run
from pyg_mmrec.errors import InputError
from pyg_mmrec.io.storage import write_atomically

try:
    import jinja2
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator
    from PIL import Image, ImageOps
except ImportError as error:
    raise InputError(
        f"the report needs {error.name}: install pyg_mmrec with the extra 'plot'"
    ) from error

_SAMPLE_COUNT, _HISTORY_LENGTH, _LENGTH = 4, 4, 6
_COLOR = "#2563a8"


def write_report(run: Run, path: Path) -> None:
    """Pictures come from where training found them, as far as they are still there."""
    source = Path(__file__).with_suffix(".html").read_text(encoding="utf-8")
    template = jinja2.Template(
        source, autoescape=True, undefined=jinja2.StrictUndefined
    )
    metrics = run.manifest["metrics"]
    page = template.render(
        metrics=metrics,
        encoders=run.manifest["encoders"],
        weights=run.manifest["modality_weights"],
        exact="credit" in run.arrays or "terms" in run.arrays,
        curves=_plot_curves(metrics),
        users=_sample_users(run),
        neighbors=_sample_items(run),
    )
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(page, encoding="utf-8")


def _plot_curves(metrics: dict[str, Any]) -> dict[str, str]:
    """A chart for the loss and for the validation score, by name."""
    charts = {}
    for name, values in metrics["history"].items() if metrics["best_epoch"] else ():
        points = values if isinstance(values, dict) else dict(enumerate(values, 1))
        figure = Figure(figsize=(5.2, 2.6), layout="constrained")
        axes = figure.subplots()
        axes.plot(list(map(int, points)), list(points.values()), ".-", color=_COLOR)
        axes.axvline(metrics["best_epoch"], color="gray", linestyle="--", linewidth=1)
        axes.set(xlabel="epoch", ylabel=name)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.spines[["top", "right"]].set_visible(False)
        figure.savefig(image := io.BytesIO(), format="svg", metadata={"Date": None})
        charts[name] = _make_data_url("svg+xml", image)
    return charts


def _sample_users(run: Run) -> list[dict[str, Any]]:
    """The samples have no user IDs, which may be names or e-mail addresses."""
    ids = run.get_text("user")
    samples = []
    trained_users = np.unique(run.get_known_pairs(np.arange(len(ids)), ["trained"])[0])
    for user in _sample_rows(trained_users)[:, None]:
        known, hidden = (run.get_known_pairs(user, x) for x in (None, ["hidden"]))
        history = known[1][~np.isin(known[1], hidden[1])]
        # Items with a picture come first.
        shown = history[np.argsort(run.get_text("picture")[history] == "", stable=True)]
        lists = run.rank_users(user, _LENGTH, known)
        trained = run.get_known_pairs(user, ["trained"])
        reasons = pd.DataFrame(run.explain_lists(lists, user.tolist(), trained, True))
        cards = _make_cards(run, lists.item)
        samples.append(
            {
                "count": len(history),
                "has": _make_cards(run, shown[:_HISTORY_LENGTH]),
                "gets": zip(cards, reasons.itertuples(), strict=True),
            }
        )
    return samples


def _sample_items(run: Run) -> list[dict[str, Any]]:
    if not run.scorer.uses_content:
        return []
    trained = run.count_item_pairs() > 0
    pictured = trained & (run.get_text("picture") != "")
    rows = _sample_rows(np.flatnonzero(pictured if pictured.any() else trained))
    return [
        {
            "item": _make_cards(run, row)[0],
            "near": _make_cards(run, run.rank_similar(row, _LENGTH).item),
        }
        for row in rows[:, None]
    ]


def _sample_rows(rows: np.ndarray) -> np.ndarray:
    return np.random.default_rng(0).choice(rows, min(len(rows), _SAMPLE_COUNT), False)


def _make_cards(run: Run, rows: np.ndarray) -> list[dict[str, str]]:
    return [
        {
            "id": run.get_text("item")[row],
            "title": run.get_text("title")[row],
            "picture": _make_thumbnail(run.get_text("picture")[row]),
        }
        for row in rows
    ]


def _make_thumbnail(path: str) -> str:
    try:
        with Image.open(path) as picture:
            picture.thumbnail((200, 200))
            small = ImageOps.exif_transpose(picture).convert("RGBA")
    except (OSError, Image.DecompressionBombError):
        return ""
    small.save(image := io.BytesIO(), "WEBP")
    return _make_data_url("webp", image)


def _make_data_url(kind: str, image: io.BytesIO) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(image.getvalue()).decode()}"
