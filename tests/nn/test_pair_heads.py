import pytest
import torch

from pyg_mmrec.nn import DCNHead, NCFHead, pair_heads
from tests.dense import assert_same


def compute_reference_scores(head, user, item):
    x0 = torch.cat([user, item], 1)
    weight = torch.cat([head.lin_user.weight, head.lin_item.weight], 1)
    deep = head.mlp(x0 @ weight[: head.channels].T + head.bias)[:, 0]
    if isinstance(head, NCFHead):
        return deep
    x = x0
    for w, b in zip(weight[head.channels : -1], head.cross_bias, strict=True):
        x = x0 * (x @ w)[:, None] + b + x
    return deep + x @ weight[-1]


@pytest.mark.parametrize(
    "make", [NCFHead, DCNHead, lambda n: DCNHead(n, 1), lambda n: DCNHead(n, 4)]
)
def test_heads_equal_the_equations(make, monkeypatch):
    head = make(12).double()
    for parameter in head.parameters(recurse=False):
        torch.nn.init.normal_(parameter)
    user, item = torch.randn(2, 9, 12, dtype=torch.float64, requires_grad=True)
    assert_same(
        head(user, item),
        compute_reference_scores(head, user, item),
        [user, item, *head.parameters()],
    )

    monkeypatch.setattr(pair_heads, "_CPU_PAIRS", 10)
    table = compute_reference_scores(
        head, user.repeat_interleave(4, 0), item[:4].repeat(9, 1)
    )
    torch.testing.assert_close(head.table(user, item[:4]), table.view(9, 4))
