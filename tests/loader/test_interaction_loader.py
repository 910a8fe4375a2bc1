import pytest
import torch

from pyg_mmrec import schema
from pyg_mmrec.errors import InputError
from pyg_mmrec.loader import InteractionLoader


def test_epoch_visits_each_pair_once_with_an_unseen_item(data):
    loader, train = InteractionLoader(data, 100), schema.pairs(data)
    batches = list(loader)
    user, seen, unseen = torch.cat(batches, dim=1)
    assert len(batches) == len(loader)
    assert torch.equal((user * 200 + seen).sort().values, train[0] * 200 + train[1])
    assert not torch.isin(user * 200 + unseen, user * 200 + seen).any()
    assert not torch.equal(next(iter(loader)), batches[0])


def test_users_without_negatives_are_skipped():
    pairs = torch.tensor([[0, 0, 1], [0, 1, 0]])
    (batch,) = InteractionLoader(schema.make_data(pairs, 2, 2), 8)
    assert batch.tolist() == [[1], [0], [1]]
    with pytest.raises(InputError, match="nothing can be ranked"):
        InteractionLoader(schema.make_data(pairs[:, :2], 2, 2), 8)
