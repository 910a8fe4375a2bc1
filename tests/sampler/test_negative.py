import pytest
import torch

from pyg_mmrec.sampler import NegativeSampler


@pytest.mark.parametrize("seed", range(5))
def test_draws_every_unseen_training_item_equally_and_nothing_else(seed):
    torch.manual_seed(seed)
    seen = torch.rand(8, 20) < torch.linspace(0, 0.8, 8)[:, None]
    seen[:, 7] = False  # A cold item.
    pairs = seen.nonzero().T.repeat(1, 2)
    sampler = NegativeSampler(pairs[:, torch.randperm(pairs.size(1))], 8)
    for user, allowed in enumerate(~seen & seen.any(0)):
        share = sampler(torch.full((20_000,), user)).bincount(minlength=20) / 20_000
        assert torch.equal(share > 0, allowed)
        torch.testing.assert_close(share, allowed / allowed.sum(), atol=0.015, rtol=0)


def test_user_without_unseen_items_gets_minus_one():
    sampler = NegativeSampler(torch.tensor([[0, 0, 1], [0, 1, 0]]), 2)
    assert sampler(torch.tensor([0, 1])).tolist() == [-1, 1]


def test_int32_pairs_give_the_int64_result():
    size = 70_000  # Its square overflows int32.
    user = torch.arange(size)
    pairs = torch.stack([user, user])
    drawn = [
        NegativeSampler(pairs.to(dtype), size)(
            user.to(dtype), torch.Generator().manual_seed(0)
        )
        for dtype in (torch.int32, torch.int64)
    ]
    assert torch.equal(*drawn)
    assert (drawn[0] != user).all()
