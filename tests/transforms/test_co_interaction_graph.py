import pytest
import torch

from pyg_mmrec import schema
from pyg_mmrec.errors import InputError
from pyg_mmrec.transforms import CO_INTERACTS, CoInteractionGraph
from tests.dense import to_dense


def compute_dense_weights(data, weight, min_count):
    seen = torch.zeros(schema.sizes(data))
    seen[tuple(schema.pairs(data))] = 1
    count = (seen.T @ seen).fill_diagonal_(0)
    joined = count >= min_count
    degree = joined.sum(1)
    damped = (count.log() + 1) / ((degree * degree[:, None]).sqrt().log() + 1)
    return (count if weight == "count" else damped).where(joined, 0)


def build_graph(data, *args):
    store = CoInteractionGraph(*args)(data)[CO_INTERACTS]
    assert store.edge_index.unique(dim=1).shape == store.edge_index.shape
    return to_dense(store.edge_index, store.edge_weight, schema.sizes(data)[1])


@pytest.mark.parametrize("weight", ["count", "damped"])
@pytest.mark.parametrize("min_count", [1, 3])
def test_equals_the_dense_product_of_the_training_pairs(data, weight, min_count):
    expected = compute_dense_weights(data, weight, min_count)
    torch.testing.assert_close(build_graph(data, weight, min_count, None), expected)

    capped = build_graph(data, weight, min_count, 4)
    torch.testing.assert_close(capped, expected.where(capped > 0, 0))
    torch.testing.assert_close(capped.topk(4).values, expected.topk(4).values)
    assert capped.count_nonzero(1).max() == 4
    assert CO_INTERACTS not in data.edge_types


def test_a_repeated_pair_counts_once():
    data = schema.make_data(torch.tensor([[0, 0, 0], [0, 1, 1]]), 1, 3)
    assert build_graph(data).tolist() == [[0, 1, 0], [1, 0, 0], [0, 0, 0]]


def test_one_huge_user_keeps_the_cap_and_favours_no_id():
    item = torch.arange(4000)
    data = schema.make_data(torch.stack([item * 0, item]), 1, 4000)
    source, target = CoInteractionGraph(max_neighbors=8)(data)[CO_INTERACTS].edge_index
    assert (target.bincount() == 8).all()
    assert source.bincount().max() < 30


def test_bad_arguments():
    for arguments in ("cosine",), ("count", 0), ("count", 1, 0):
        with pytest.raises(InputError, match="must be"):
            CoInteractionGraph(*arguments)
