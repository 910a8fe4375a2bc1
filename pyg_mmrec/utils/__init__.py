"""Tensors in, tensors out: sparse products, top-k search and kNN graphs."""

from pyg_mmrec.utils.compatibility import patch_pyg_eval_type
from pyg_mmrec.utils.distributed import ProcessGroup, shared_job
from pyg_mmrec.utils.features import has_features, unit_rows
from pyg_mmrec.utils.graph import Graph, add_graphs, normalize_graph, unite_edges
from pyg_mmrec.utils.knn import knn_edges, knn_graph, trim_graph
from pyg_mmrec.utils.pattern import Pattern, group_by, take
from pyg_mmrec.utils.principal import whiten
from pyg_mmrec.utils.search import column_top_k, top_k
from pyg_mmrec.utils.sparse import SparseMatrix, pair_dot, power_mean, spmm

patch_pyg_eval_type()

__all__ = [
    "Graph",
    "Pattern",
    "ProcessGroup",
    "SparseMatrix",
    "add_graphs",
    "column_top_k",
    "group_by",
    "has_features",
    "knn_edges",
    "knn_graph",
    "normalize_graph",
    "pair_dot",
    "power_mean",
    "shared_job",
    "spmm",
    "take",
    "top_k",
    "trim_graph",
    "unit_rows",
    "unite_edges",
    "whiten",
]
