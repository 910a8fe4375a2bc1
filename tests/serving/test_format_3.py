"""A saved run of format 3. If this fails, fix the reader. Never save the run again."""

import json
from pathlib import Path

import pandas as pd
from pandas.testing import assert_frame_equal

from pyg_mmrec import Recommender
from tests.shop import make_shop
from tests.test_run_directory import compute_answers

RUN_DIRECTORY = Path(__file__).with_name("lattice-v3")


def test_the_saved_run_gives_its_stored_lists():
    expected = json.loads((RUN_DIRECTORY / "answers.json").read_bytes())
    for key, found in compute_answers(Recommender.load(RUN_DIRECTORY)).items():
        assert_frame_equal(
            found, pd.DataFrame(expected[key]), check_dtype=False, atol=1e-4
        )


def test_the_saved_run_hides_its_filtered_pairs():
    """Every sixth pair of the shop was rated too low, as was ``("u0", "new")``."""
    features = {"text": pd.DataFrame({"item": ["new"], "features": [[1.0] * 4]})}
    found = Recommender.load(RUN_DIRECTORY).add_items(features=features).recommend(k=50)
    pairs = make_shop(60, 40)[0]
    assert found.merge(pairs).empty
    assert len(found) == 60 * 41 - len(pairs) - 1
