import torch

from pyg_mmrec import schema
from pyg_mmrec.transforms import ModalityKNNGraph
from pyg_mmrec.utils import knn_graph


def test_adds_each_modality_graph(data):
    expected = {name: knn_graph(x, 4) for name, x in schema.features(data).items()}
    torch.testing.assert_close(
        schema.neighbor_graphs(ModalityKNNGraph(4)(data)), expected
    )
    assert not schema.neighbor_graphs(data)
