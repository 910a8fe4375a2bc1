import os
import sys
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.data.data import DataEdgeAttr, DataTensorAttr
from torch_geometric.data.storage import GlobalStorage
from torch_geometric.utils import coalesce, to_undirected

from pyg_mmrec.errors import InputError
from pyg_mmrec.utils import pair_dot

_HETEROGENEOUS = "ogbn-mag", "ogbl-biokg", "ogbl-wikikg2"


class OGBGraph:
    """A node or link data set of the `Open Graph Benchmark <https://ogb.stanford.edu>`_
    as input for :class:`~pyg_mmrec.loader.MCNLoader` and PMGT. Needs the extra ``ogb``.

    Args:
        name: A data set with one type of node and edge, such as ``"ogbl-collab"`` or
            ``"ogbn-products"``.
        root: The directory where OGB downloads and stores its data sets.

    Attributes:
        graph: The undirected graph, with ``x``, ``y`` and ``edge_weight`` where the
            data set has them. The weights of repeated edges are summed. A link data
            set's graph has only its training edges.
        split: OGB's ``"train"``, ``"valid"`` and ``"test"`` nodes or edges.
    """

    def __init__(self, name: str, root: str | os.PathLike[str] = "dataset") -> None:
        if not name.startswith(("ogbn-", "ogbl-")) or name in _HETEROGENEOUS:
            raise InputError(
                f"'{name}' is not an ogbn or ogbl data set with one type of edge"
            )
        self.name, self._is_link_task = name, name.startswith("ogbl-")
        ogb = _import_ogb("linkproppred" if self._is_link_task else "nodeproppred")
        self._evaluator = ogb.Evaluator(name)
        with torch.serialization.safe_globals(_list_safe_globals()):
            if self._is_link_task:
                dataset = ogb.PygLinkPropPredDataset(name, os.fspath(root))
                self.split = dataset.get_edge_split()
            else:
                dataset = ogb.PygNodePropPredDataset(name, os.fspath(root))
                self.split = dataset.get_idx_split()

        data = dataset[0]
        edge_index, weight, size = data.edge_index, data.edge_weight, data.num_nodes
        if weight is not None:
            weight = weight.flatten().float()
        if dataset.meta_info["add_inverse_edge"] != "True":
            edge_index, weight = to_undirected(edge_index, weight, size)
        elif weight is not None:
            edge_index, weight = coalesce(edge_index, weight, size)
        x = None if data.x is None else data.x.float()
        self.graph = Data(x, edge_index, y=data.y, edge_weight=weight, num_nodes=size)

    def evaluate(self, out: Tensor, split: str = "test") -> dict[str, float]:
        """Scores one part of the split with OGB's own ``Evaluator``.

        Args:
            out: A row for each node of the graph. For a link data set these are
                embeddings, whose dot product scores a pair. For a node data set they
                are the scores of the classes.
            split: ``"valid"`` or ``"test"``.
        """
        if split not in ("valid", "test"):
            raise InputError(f"`split` must be 'valid' or 'test' (got {split!r})")
        if out.dim() != 2 or len(out) != self.graph.num_nodes:
            raise InputError(f"expected a matrix with {self.graph.num_nodes} rows")
        if not out.isfinite().all():  # OGB would rank a NaN first.
            raise InputError("the model's output is not finite")
        out, part = out.detach().cpu().float(), self.split[split]
        metric = self._evaluator.eval_metric

        def score_pairs(source: Tensor, target: Tensor) -> Tensor:
            source = source.expand_as(target).flatten()
            return pair_dot(out, out, source, target.flatten()).view_as(target)

        if not self._is_link_task:
            prediction = (
                out[part].argmax(1, keepdim=True) if metric == "acc" else out[part]
            )
            inputs = {"y_true": self.graph.y[part], "y_pred": prediction}
        elif metric == "mrr":  # Each source has negatives of its own.
            source = part["source_node"]
            inputs = {
                "y_pred_pos": score_pairs(source, part["target_node"]),
                "y_pred_neg": score_pairs(source.unsqueeze(1), part["target_node_neg"]),
            }
        else:
            inputs = {
                "y_pred_pos": score_pairs(*part["edge"].T),
                "y_pred_neg": score_pairs(*part["edge_neg"].T),
            }
        result = self._evaluator.eval(inputs)
        value = result["mrr_list"].mean() if metric == "mrr" else result[metric]
        return {metric: float(value)}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"


def _import_ogb(part: str) -> ModuleType:
    """ogb looks up its newest version online, unless `outdated` fails to import."""
    previous = sys.modules.get("outdated")
    sys.modules["outdated"] = None  # type: ignore[assignment]
    try:
        return import_module(f"ogb.{part}")
    except ModuleNotFoundError as error:
        raise InputError(f"OGB needs the extra 'ogb' ({error})") from error
    finally:
        del sys.modules["outdated"]
        if previous is not None:
            sys.modules["outdated"] = previous


def _list_safe_globals() -> list[Any]:
    """The non-tensor types in OGB's files. None of them runs code from the file."""
    rebuild = np.empty(0).__reduce__()[0]
    names = [f"numpy.{core}.multiarray._reconstruct" for core in ("core", "_core")]
    dtypes = [type(np.dtype(name)) for name in ("int32", "int64", "float32", "float64")]
    return [
        *(Data, DataEdgeAttr, DataTensorAttr, GlobalStorage, np.ndarray, np.dtype),
        *((rebuild, name) for name in names),
        *dtypes,
    ]
