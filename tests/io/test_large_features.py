"""Features that are too large to copy, with the limit lowered to make them so."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from pyg_mmrec import Recommender, load_data, schema
from pyg_mmrec.artifacts import content
from pyg_mmrec.datasets import write_power_law
from pyg_mmrec.io import modalities
from pyg_mmrec.nn import ModalityGraph, modality_graph
from pyg_mmrec.utils import features, knn, principal, search
from tests import dense

SHAPE = 400, 1000


@pytest.fixture
def directory(tmp_path):
    write_power_law(tmp_path, 150, SHAPE[0], 2000, {"image": SHAPE[1]})
    x = np.load(tmp_path / "image_feat.npy")
    x[5], x[6] = np.nan, 0
    np.save(tmp_path / "image_feat.npy", x)
    return tmp_path


def lower_memory_limits(monkeypatch):
    for module in modalities, modality_graph, knn, principal:
        monkeypatch.setattr(module, "MAX_IN_MEMORY_ELEMENTS", 100_000)
    monkeypatch.setattr(features, "_BLOCK", 30_000)
    monkeypatch.setattr(search, "_CPU_TILE", 64)
    monkeypatch.setattr(content, "_MAX_IN_MEMORY_ELEMENTS", 100_000)


class LargestTensorMode(TorchDispatchMode):
    """The most numbers in a new tensor that is as wide as the features."""

    size = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        out = function(*args, **kwargs or {})
        if not any(result.alias_info for result in function._schema.returns):
            for x in tree_leaves(out):
                if isinstance(x, torch.Tensor) and x.shape[-1:] == SHAPE[1:]:
                    self.size = max(self.size, x.numel())
        return out


@pytest.mark.parametrize("model", ["lattice", "hybrid"])
def test_features_are_mapped_and_never_copied_whole(directory, monkeypatch, model):
    lower_memory_limits(monkeypatch)
    before = (directory / "image_feat.npy").read_bytes()
    with LargestTensorMode() as largest:
        data = load_data(directory)
        recommender = Recommender(model, epochs=1, channels=16, device="cpu")
        recommender.fit(data, progress=False).save(directory / "run")

    x = schema.features(data)["image"]
    assert x.dtype == torch.float16
    assert not x[5].any()
    assert 0 < largest.size < x.numel() / 2
    assert (directory / "image_feat.npy").read_bytes() == before
    stored = Recommender.load(directory / "run")._run.arrays["content.image"]
    lengths = np.linalg.norm(stored.astype(float), axis=1)
    np.testing.assert_allclose(lengths, x.any(1), atol=1e-3)


def test_blocks_give_the_same_graph_and_gradient(directory, monkeypatch):
    x = torch.from_numpy(np.load(directory / "image_feat.npy"))
    layer, weight = ModalityGraph(SHAPE[1], 8, k=4, skip=0.5), torch.randn(400, 400)

    def run(x):
        matrix = dense.to_dense(*layer(x), 400)
        return matrix, torch.autograd.grad((matrix * weight).sum(), layer.lin.weight)

    expected = run(x.float())
    lower_memory_limits(monkeypatch)
    assert_close(run(x), expected)
