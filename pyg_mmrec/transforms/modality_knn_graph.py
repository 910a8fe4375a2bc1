from torch_geometric.data import HeteroData
from torch_geometric.transforms import BaseTransform

from pyg_mmrec import schema
from pyg_mmrec.utils import knn_graph


class ModalityKNNGraph(BaseTransform):
    """Adds the neighbour graph of each modality that has features but no graph yet.

    Models then start from these graphs, so several runs share one search.

    Args:
        k: The number of neighbours, the item itself included.
    """

    def __init__(self, k: int = 10) -> None:
        self.k = k

    def forward(self, data: HeteroData) -> HeteroData:
        data = schema.to_interaction_data(data)
        existing = schema.neighbor_graphs(data)
        for name, x in schema.features(data).items():
            if name not in existing:
                store = data["item", name + schema.NEIGHBORS, "item"]
                store.edge_index, store.cosine = knn_graph(x, self.k)
        return data

    def __repr__(self) -> str:
        return f"{type(self).__name__}(k={self.k})"
