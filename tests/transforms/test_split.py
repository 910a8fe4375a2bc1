import pytest
import torch

from pyg_mmrec import schema
from pyg_mmrec.datasets import synthetic_catalogue
from pyg_mmrec.errors import InputError
from pyg_mmrec.transforms import ColdSplit, RandomSplit, TimeSplit


def to_pair_set(pairs):
    return set(map(tuple, pairs.T.tolist()))


def make_triangular_data(time=None):
    """User u has the items 0 to u."""
    pairs = torch.tril_indices(40, 40)
    return schema.make_data(pairs, 40, 40, time=time(pairs) if time else None)


@pytest.mark.parametrize("split", [RandomSplit, TimeSplit, ColdSplit])
def test_parts_are_a_seeded_partition_of_the_distinct_pairs(split):
    data = synthetic_catalogue(100, 50, num_tastes=5, items_per_user=12)
    store, everything = data[schema.INTERACTS], to_pair_set(schema.pairs(data))
    store.time = (store.time * 3).floor()
    assert len(everything) < store.num_edges
    parts = schema.parts(split(1)(data))
    assert set().union(*map(to_pair_set, parts.values())) == everything
    assert sum(p.size(1) for p in parts.values()) == len(everything)
    assert list(schema.parts(data)) == ["train"]

    order = torch.randperm(store.num_edges)
    store.edge_index, store.time = store.edge_index[:, order], store.time[order]
    torch.testing.assert_close(schema.parts(split(1)(data)), parts)
    assert to_pair_set(schema.pairs(split(2)(data), "test")) != to_pair_set(
        parts["test"]
    )


def test_shares_of_each_user():
    parts = schema.parts(RandomSplit()(make_triangular_data())).values()
    counts = torch.stack([p[0].bincount(minlength=40) for p in parts], dim=1)
    shares = {int(row.sum()): row.tolist() for row in counts}
    assert [shares[n] for n in (1, 2, 3, 9, 10, 15, 40)] == [
        [1, 0, 0],
        [2, 0, 0],
        [1, 1, 1],
        [7, 1, 1],
        [8, 1, 1],
        [12, 2, 1],
        [32, 4, 4],
    ]


def test_time_split_holds_out_the_latest():
    parts = schema.parts(TimeSplit()(make_triangular_data(lambda pairs: -pairs[1])))
    items = [p[1, p[0] == 19].tolist() for p in parts.values()]
    assert items == [list(range(4, 20)), [2, 3], [0, 1]]


def test_equal_times_are_not_ordered_by_id():
    user, item = schema.pairs(
        TimeSplit()(make_triangular_data(lambda p: p[0] * 0)), "test"
    )
    assert (item / user).mean() == pytest.approx(0.5, abs=0.12)


def test_global_cutoff():
    data = TimeSplit(cutoff=25)(make_triangular_data(lambda pairs: pairs[1]))
    train, val, test = (p[1] for p in schema.parts(data).values())
    assert train.max() == 24
    assert 25 == val.min() <= val.max() <= test.min()
    assert len(val) == len(test)


def test_cold_items_have_no_training_pairs():
    train, val, test = (
        set(p[1].tolist())
        for p in schema.parts(ColdSplit()(make_triangular_data())).values()
    )
    assert (len(train), len(val), len(test), len(train | val | test)) == (32, 4, 4, 40)


def test_impossible_splits_are_refused():
    with pytest.raises(InputError, match="needs timestamps"):
        TimeSplit()(make_triangular_data())
    with pytest.raises(InputError, match="leaves no 'val'"):
        RandomSplit()(schema.make_data(torch.arange(5).expand(2, -1), 5, 5))


@pytest.mark.parametrize("scale", [1, 1 << 27])  # The larger keys fill all 63 bits.
def test_first_occurrences_are_the_first_in_the_order_of_the_pairs(scale):
    pairs = torch.randint(9, (2, 500)) * scale
    rows = pairs.T.tolist()
    expected = [rows.index(pair) for pair in pairs.unique(dim=1).T.tolist()]
    assert schema.first_occurrences(pairs).tolist() == expected
