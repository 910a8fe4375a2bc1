import numpy as np
import pytest
import torch

from pyg_mmrec import load_data, schema
from pyg_mmrec.datasets import write_power_law
from pyg_mmrec.errors import InputError
from pyg_mmrec.transforms import CO_INTERACTS, CoInteractionGraph
from pyg_mmrec.utils import knn_graph


def test_has_the_requested_sizes_heavy_tails_and_useful_features(tmp_path):
    data = load_data(write_power_law(tmp_path, 6000, 4000, 50_000, {"audio": 24}))
    user, item = torch.cat(list(schema.parts(data).values()), dim=1)
    assert (*schema.sizes(data), len(user)) == (6000, 4000, 50_000)
    assert schema.in_channels(data) == {"audio": 24}
    for degree, least in (user.bincount(), 3), (item.bincount(), 1):
        assert degree.min() >= least
        assert degree.max() > 8 * degree.median()

    joined = CoInteractionGraph(max_neighbors=None)(data)[CO_INTERACTS].edge_index
    source, target = knn_graph(schema.features(data)["audio"])[0]
    near, far = (
        torch.isin(ends * 4000 + target, joined[0] * 4000 + joined[1]).sum()
        for ends in (source, source.roll(5000))
    )
    assert near > 2 * far


def test_the_seed_decides_the_files(tmp_path):
    one, same, other = (
        write_power_law(tmp_path / str(n), 50, 100, 500, seed=seed)
        for n, seed in enumerate([1, 1, 2])
    )
    for name in "synthetic.inter", "text_feat.npy":
        assert (one / name).read_bytes() == (same / name).read_bytes()
        assert (one / name).read_bytes() != (other / name).read_bytes()
    assert np.load(one / "text_feat.npy").dtype == np.float16


def test_refuses_impossible_sizes_and_a_used_directory(tmp_path):
    for count in 249, 501:
        with pytest.raises(InputError, match="at least 3 for each user"):
            write_power_law(tmp_path, 50, 100, count)
    (tmp_path / "text_feat.npy").touch()
    with pytest.raises(InputError, match="not empty"):
        write_power_law(tmp_path, 50, 100, 300)
