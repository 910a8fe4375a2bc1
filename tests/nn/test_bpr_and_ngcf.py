import pytest
import torch

from pyg_mmrec.nn import BPRLoss, NGCFConv
from tests import dense


@pytest.mark.parametrize("scale", [0.3, 30])
def test_bpr_equals_the_equation(backend, scale):
    user, item = (scale * torch.randn(n, 19, requires_grad=True) for n in (50, 12))
    index = torch.randint(12, (2, 50))
    seen, unseen = item[index]
    margin = (user * seen).sum(1) - (user * unseen).sum(1)
    squares = sum(x.square().sum() for x in (user, seen, unseen))
    expected = -torch.nn.functional.logsigmoid(margin).mean() + 0.1 * squares / 100
    dense.assert_same(BPRLoss(0.1)(user, item, index), expected, [user, item])


def test_ngcf_dropout_is_unbiased():
    conv, x = NGCFConv(15, dropout=0.1), torch.randn(4001, 15)
    edge_index = torch.arange(4001).expand(2, -1)
    dropped, full = conv(x, edge_index), conv.eval()(x, edge_index)
    kept = dropped != 0
    assert kept.float().mean(0).tolist() == pytest.approx([0.9] * 15, abs=0.02)
    torch.testing.assert_close(dropped[kept], full[kept] / 0.9)
