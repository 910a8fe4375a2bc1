import json
from importlib import import_module
from types import SimpleNamespace

import pytest
import torch

from benchmarks import accuracy, cold_start, measure, models, pmgt_accuracy, results
from benchmarks.__main__ import main
from benchmarks.measure import make_cell
from benchmarks.models import Model, dense_lattice, item_item
from pyg_mmrec import evaluate, schema
from pyg_mmrec.models import Popular
from pyg_mmrec.nn import LATTICEConv


@pytest.fixture
def run_benchmarks(tmp_path):
    """Runs the command, and returns the shown rows of each table."""

    def run_benchmarks(*arguments):
        main([*map(str, arguments), "--out", str(tmp_path / "out")])
        found = {
            p.stem: json.loads(p.read_bytes()) for p in tmp_path.glob("out/*.json")
        }
        return {name: results.aggregate_rows(result) for name, result in found.items()}

    return run_benchmarks


def patch_models(monkeypatch, *chosen):
    monkeypatch.setattr(accuracy, "list_models", lambda: chosen)


@pytest.mark.parametrize("suite", ["speed", "accuracy", "scale"])
def test_every_table_runs_and_matches_its_peer(run_benchmarks, suite):
    tables = import_module(f"benchmarks.{suite}").TABLES
    found = run_benchmarks(suite, "--quick", "--table", "all")
    assert found.keys() == {f"{suite}-{name}" for name in tables}
    assert all(found.values())
    for row in found.get("accuracy-models", []):
        if row[results.SELECTION_METRIC]:
            assert row["Test Recall@20"]["values"][0] > 0.05


@pytest.mark.parametrize("page", results.list_pages(), ids=lambda page: page.name)
def test_docs_match_recorded_results(page):
    text = page.read_text(encoding="utf-8")
    assert results.update_tables(text) == text, "run `python -m benchmarks docs`"


def test_marked_table_is_rewritten(monkeypatch, tmp_path):
    rows = [
        {"A": "x", "B": make_cell([0.5, 0.25]), "C": make_cell(0.02, "s"), "D": None}
    ]
    part = measure.describe_environment() | {"rows": rows}
    (tmp_path / "t.json").write_text(json.dumps({"command": "c", "parts": {"": part}}))
    monkeypatch.setattr(results, "RESULTS_DIRECTORY", tmp_path)
    text = results.update_tables("a\n<!-- results: t -->\nstale\n<!-- end -->\nb")
    assert "| x | .3750 ± .1768 | 20.0 ms | not run |" in text
    assert (text[0], text[-1], "stale" in text) == ("a", "b", False)


def test_different_outputs_raise_before_timing():
    with pytest.raises(AssertionError):
        measure.compare_speed("a", lambda: torch.ones(2), "b", lambda: torch.zeros(2))


def test_grid_point_is_selected_on_validation(run_benchmarks, monkeypatch, tmp_path):
    """The second trial is the best on validation, and the third on test."""

    def fit(data, seed, n):
        assert list(schema.parts(data)) == ["train", "val"]
        return SimpleNamespace(val=[0.1, 0.3, 0.2][n], test=n + seed)

    def evaluate_stub(model, data, part="test"):
        return dict.fromkeys(["recall@20", "ndcg@20"], getattr(model, part))

    monkeypatch.setattr(accuracy, "evaluate", evaluate_stub)
    monkeypatch.setattr(accuracy, "make_tiny_data", lambda: None)
    grid = [{"n": n} for n in range(3)]
    patch_models(monkeypatch, Model("M", "", lambda d, s, n: d and fit(d, s, n), grid))
    (row,) = run_benchmarks("accuracy", "--seeds", 2)["accuracy-models"]
    assert (row["Settings"], row["Test Recall@20"]["values"]) == ("`n=1`", [1, 2])
    assert "Fit time" in (tmp_path / "out" / "accuracy-models.svg").read_text()


def test_custom_data_missing_peer_and_partial_rerun(
    run_benchmarks, monkeypatch, tmp_path, data
):
    lines = [f"{user},{item}" for user, item in schema.pairs(data).T.tolist()]
    (tmp_path / "shop.csv").write_text("\n".join(["user,item", *lines]))
    fitted = []

    def define_model(name, **options):
        return Model(
            name, "", lambda d, _: fitted.append(name) or Popular(d), [{}], **options
        )

    patch_models(
        monkeypatch,
        define_model("A"),
        define_model("B"),
        define_model("C", needs="no_such_package"),
    )
    command = "accuracy", tmp_path / "shop.csv", "--quick"
    run_benchmarks(*command)
    rows = run_benchmarks(*command, "--only", "*/b/*")["accuracy-models"]
    assert fitted == ["A", "B", "B"]
    assert [(r["Data"], r["Model"]) for r in rows] == [("shop.csv", m) for m in "ABC"]
    assert [r[results.SELECTION_METRIC] is None for r in rows] == [False, False, True]
    with pytest.raises(SystemExit, match="matches none"):
        run_benchmarks(*command, "--only", "z")


def test_model_flag_adds_a_row(run_benchmarks, monkeypatch):
    patch_models(monkeypatch)
    spec = f"{results.ROOT / 'examples' / 'own_model.py'}:DropoutGCN"
    (row,) = run_benchmarks("accuracy", "--quick", "--model", spec)["accuracy-models"]
    assert row["Model"] == f"`{spec}`"
    assert row["Test Recall@20"]["values"][0] > 0.05
    with pytest.raises(SystemExit, match="no_such_model"):
        run_benchmarks("accuracy", "--quick", "--model", "no_such_model")


@pytest.mark.parametrize("more", [[], ["--quick"], ["."]])
def test_only_the_public_data_is_recorded(monkeypatch, tmp_path, more):
    monkeypatch.setattr(results, "RESULTS_DIRECTORY", tmp_path)
    with pytest.raises(SystemExit):
        main(["accuracy", "--record", *more])
    assert not list(tmp_path.iterdir())


def test_grid_above_trial_limit_raises(monkeypatch):
    oversized = Model("Greedy", "", None, [{}] * (models.TRIALS + 1))
    monkeypatch.setattr(item_item, "MODELS", [oversized])
    with pytest.raises(ValueError, match="Greedy has more"):
        models.list_models()


@pytest.mark.filterwarnings("ignore:.*[Ss]parse")
def test_ease_is_the_ridge_regression_of_each_item_on_the_others(data):
    counts, model = (
        item_item.compute_gram_matrix(data),
        item_item.fit_ease(data, 0, l2=30),
    )
    expected = torch.linalg.solve(counts[1:, 1:] + 30 * torch.eye(199), counts[1:, 0])
    torch.testing.assert_close(model.arrays["weights"][1:, 0], expected)
    for trained in model, item_item.fit_item_knn(data, 0, shrink=0, k=30):
        assert evaluate(trained, data)["recall@20"] > 0.5


def test_dense_lattice_is_the_same_model(data):
    dense, table = dense_lattice.DenseLATTICEConv(data), torch.randn(200, 64)
    ours = LATTICEConv(schema.in_channels(data), skip=dense.skip)
    for name, lin in dense.lins.items():
        lin.load_state_dict(ours.graph.graphs[name].lin.state_dict())
    measure.assert_close(dense(table), ours(table, schema.features(data)))


def test_pca_baseline_preserves_clusters(data):
    x, taste = pmgt_accuracy.embed_with_pca(data), data["item"].taste
    assert (taste[(x @ x.T).fill_diagonal_(0).argmax(1)] == taste).float().mean() > 0.9


def test_cold_start_beats_baselines(data, monkeypatch):
    monkeypatch.setattr(cold_start, "K", 10)  # Half of the 20 new items.
    found = cold_start.measure_cases(data, epochs=10, lr=0.03)
    for case in "New users, from 3 items", "New items, among the new ones":
        value, baseline = found[case]
        assert value > 1.5 * baseline
