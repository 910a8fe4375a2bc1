import importlib
import re
from pathlib import Path

import numpy as np
import pytest

from examples import freedom, lattice, own_backbone
from pyg_mmrec import fit, schema
from pyg_mmrec.datasets import write_synthetic_ogb
from pyg_mmrec.training import make_settings
from pyg_mmrec.utils import knn_graph

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def test_content_helps_on_the_synthetic_catalogue():
    recall = {name: out["recall@20"] for name, out in lattice.main().items()}
    assert recall["lattice"] > 1.3 * recall["lightgcn"] > 3 * recall["popular"]


def test_lattice_helps_a_users_backbone():
    results = own_backbone.main()
    assert results["lattice"]["recall@20"] > 1.3 * results["alone"]["recall@20"]


def run_example(name, *args, **settings):
    return importlib.import_module(f"examples.{name}").main(*args, **settings)


@pytest.mark.parametrize("name", ["pyg_lightgcn", "hetero_sage"])
def test_content_helps_a_pyg_model(name):
    recall = run_example(name, epochs=4)
    assert recall["with content"] > max(1.25 * recall["alone"], 0.15)


def test_own_model_beats_popularity():
    recall = run_example("own_model", epochs=5)
    assert recall["dropout_gcn"] > 1.5 * recall["popular"]


def test_settings_table_shows_the_real_defaults():
    text = (ROOT / "docs" / "training.md").read_text(encoding="utf-8")
    lines = text.partition("<!-- defaults -->")[2].strip().partition("\n\n")[0]
    header, _, *rows = (
        [cell.strip(" `") for cell in line.strip("|").split("|")]
        for line in lines.splitlines()
    )
    for column, model in enumerate(header[1:], start=1):
        defaults = make_settings(model=model).to_dict()
        expected = {
            name: "by size" if value is None else str(value).lower()
            for name, value in defaults.items()
            if name not in ("model", "seed", "device", "mixed_precision", "large")
        }
        assert {row[0]: row[column] for row in rows if row[column]} == expected


def test_freedom_beats_lightgcn():
    recall = run_example("freedom", epochs=10, eval_every=5)
    assert recall["freedom"] > 1.25 * recall["lightgcn"]


def test_freedom_trains_each_epoch_on_a_new_fifth_of_the_edges(data):
    model, seen = freedom.FREEDOM(data), {True: [], False: []}
    model.register_forward_pre_hook(lambda m, _: seen[m.training].append(m.graph[0]))
    fit(model, data, progress=False, epochs=3)
    num_pairs = schema.pairs(data).size(1)
    assert len({str(edges.as_tensor().tolist()) for edges in seen[True]}) == 3
    assert {edges.size(1) for edges in seen[True]} == {2 * round(num_pairs / 5)}
    assert {edges.size(1) for edges in seen[False]} == {2 * num_pairs}


def test_sage_learns_from_mcn_batches_plainly_and_through_lightning():
    cosine = run_example("mcn_sage", epochs=2)
    assert min(cosine["plain"], cosine["lightning"]) > 3 * cosine["mean item"] > 0


def test_pmgt_initialization_improves_ncf_and_dcn():
    score = run_example("pmgt")
    assert all(score[name, "PMGT"] > score[name, "default"] for name in ("ncf", "dcn"))


@pytest.mark.parametrize("name", ["ogbl-collab", "ogbn-products"])
def test_pmgt_beats_raw_ogb_features(tmp_path, name):
    write_synthetic_ogb(name, tmp_path)
    score = run_example("pmgt_ogb", tmp_path, name, epochs=3)
    assert score["pmgt"] > 1.25 * score["features"] > 0


@pytest.mark.parametrize("name", ["pyg_lightgcn", "hetero_sage", "mcn_sage", "freedom"])
def test_examples_accept_a_data_directory(tmp_path, data, name):
    """One modality has features, and the other only a ready graph."""
    rows = [f"{user}\t{item}\n" for user, item in schema.pairs(data).T.tolist()]
    (tmp_path / "shop.inter").write_text("userID\titemID\n" + "".join(rows))
    x = schema.features(data)["text"]
    np.save(tmp_path / "text_feat.npy", x)
    (neighbors, _), cosine = knn_graph(x)
    graph = {"neighbors": neighbors.view(-1, 10), "cosine": cosine.view(-1, 10)}
    np.savez(tmp_path / "image_knn.npz", **graph)
    scores = run_example(name, tmp_path, epochs=10)
    # Without training, the recalls are at most 0.33 and the cosines about 0.
    threshold = 2 * scores.pop("mean item") if name == "mcn_sage" else 0.38
    assert min(scores.values()) > threshold > 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_code_in_the_docs_runs_and_links_resolve(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # Some pages save a run.
    text, scope = page.read_text(encoding="utf-8"), {}
    for code in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(code, scope)
    for link in re.findall(r"\]\(((?!http)[^#)]+)", text):
        assert (page.parent / link).exists()
