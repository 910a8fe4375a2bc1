import subprocess
import sys

import pytest
import torch
from torch_geometric import inspector
from torch_geometric.nn import SAGEConv, Sequential

from pyg_mmrec.utils import compatibility

IS_AFFECTED = sys.version_info >= (3, 15)


def test_pyg_is_patched_only_on_affected_versions():
    assert (inspector.eval_type is compatibility._evaluate_type) == IS_AFFECTED


def test_pyg_layers_can_be_built():
    model = Sequential(
        "x: Tensor, edge_index: Tensor -> Tensor",
        [(SAGEConv(4, 2), "x, edge_index -> x")],
    )
    assert model(torch.ones(3, 4), torch.tensor([[0], [1]])).shape == (3, 2)


@pytest.mark.skipif(not IS_AFFECTED, reason="requires Python 3.15")
def test_patch_is_still_required():
    script = "from torch_geometric.nn import LGConv; LGConv()"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True)
    assert b"type_params" in result.stderr, "Delete pyg_mmrec/utils/compatibility.py"


def test_import_prints_no_warning():
    script = "import pyg_mmrec.nn, pyg_mmrec.training"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True)
    assert (result.returncode, result.stderr) == (0, b"")
