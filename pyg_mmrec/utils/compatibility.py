"""A correction of PyG 2.8 for Python 3.15."""

import typing
from typing import Any

from torch_geometric import inspector
from torch_geometric.nn import sequential


def patch_pyg_eval_type() -> None:
    """Replaces PyG's `eval_type` if it cannot evaluate an annotation.

    It omits `type_params`, which Python 3.15 requires, so that no `MessagePassing`
    layer can be built.
    """
    try:
        inspector.eval_type("int", {})
    except TypeError:
        inspector.eval_type = sequential.eval_type = _evaluate_type


def _evaluate_type(value: Any, namespace: dict[str, Any]) -> Any:
    if isinstance(value, str):
        value = typing.ForwardRef(value)
    return typing._eval_type(value, namespace, None, ())  # type: ignore[attr-defined]
