"""Settings for tests that cover several models."""

from pyg_mmrec.models.registry import resolve_model
from pyg_mmrec.training.settings import restore_settings


def select_settings(model, **settings):
    """`model` and those of `settings` that it accepts, as keyword arguments."""
    used_names = restore_settings(resolve_model(model), settings).to_dict()
    return {"model": model} | {k: v for k, v in settings.items() if k in used_names}
