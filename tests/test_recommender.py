"""What every model's recommender does."""

import copy
import functools
import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from pandas.testing import assert_frame_equal

from pyg_mmrec import Recommender, load_data, schema
from pyg_mmrec.artifacts import training_job
from pyg_mmrec.errors import InputError
from pyg_mmrec.evaluation.embed import get_head
from pyg_mmrec.training import build_model, fit, make_settings
from tests.scoring import compute_all_scores
from tests.settings import select_settings
from tests.shop import TASTES, fit_shop, item_id, make_shop, taste_of

PAIRS, ITEMS, FEATURES = make_shop()
LEARNED = ["hybrid", "filter", "lattice", "lightgcn", "mf", "ncf"]


@functools.cache
def get_fitted(name):
    slow = {"epochs": 25, "patience": 25, "lr": 0.01, "channels": 32, "batch_size": 128}
    return fit_shop(name, settings=slow if name == "ncf" else None)


def to_pair_set(table):
    return set(zip(table["user"], table["item"], strict=True))


def split_shop():
    data = load_data(PAIRS, items=ITEMS, features=FEATURES)
    parts = {
        part: pd.DataFrame(
            {s: schema.ids(data, s)[pairs[n]] for n, s in enumerate(("user", "item"))}
        )
        for part, pairs in schema.parts(data).items()
    }
    return data, parts


@pytest.mark.parametrize(
    "name", ["hybrid", "filter", "lattice", "ngcf", "ncf", "dcn", "popular"]
)
def test_serves_the_scores_of_the_trained_model(name):
    data, parts = split_shop()
    settings = make_settings(**select_settings(name, epochs=2, channels=8))
    model = build_model(data, settings)
    fit(model, data, progress=False, **settings.for_fit())
    with torch.no_grad():
        if name in ("hybrid", "filter"):
            dense = compute_all_scores(model.cpu())
        else:
            (user, item), head = model.cpu()(), get_head(model)
            dense = user @ item.T if head is None else head.table(user, item)
    dense[*torch.cat(list(schema.parts(data).values()), dim=1)] = -torch.inf

    served = Recommender(**select_settings(name, epochs=2, channels=8))
    found = served.fit(data, refit=False, progress=False).recommend(k=5)
    rows = (
        served.users.get_indexer(found["user"]),
        served.items.get_indexer(found["item"]),
    )
    assert list(found) == ["user", "item", "rank", "score"]
    assert found["rank"].tolist() == [1, 2, 3, 4, 5] * 150
    np.testing.assert_allclose(found["score"], dense.topk(5)[0].flatten(), atol=1e-5)
    np.testing.assert_allclose(found["score"], dense[rows], atol=1e-5)
    again = served.evaluate(parts["test"])
    assert again == pytest.approx({key: served.metrics["test"][key] for key in again})


@pytest.mark.parametrize("name", [*LEARNED, "popular"])
def test_lists_exactly_the_items_that_a_user_lacks(name):
    found = get_fitted(name).recommend(k=10**9)
    assert not to_pair_set(found) & to_pair_set(PAIRS)
    assert len(to_pair_set(found)) == len(found) == 150 * 100 - len(PAIRS)


@pytest.mark.parametrize("name", [*LEARNED, "popular"])
def test_a_list_does_not_depend_on_its_batch(name):
    everyone = get_fitted(name).recommend().set_index("user")
    users = ["u70", "u3", "u70"]
    expected = everyone.loc[users].reset_index()
    assert_frame_equal(get_fitted(name).recommend(users), expected, atol=1e-5)


@pytest.mark.parametrize("name", [*LEARNED, "popular"])
def test_saving_changes_no_answer(name, tmp_path):
    get_fitted(name).save(tmp_path)
    loaded = Recommender.load(tmp_path)
    assert loaded.metrics == get_fitted(name).metrics
    for twin in loaded, pickle.loads(pickle.dumps(loaded)):
        for request in {"users": ["u1", "u2"]}, {"history": ["001", "011"]}:
            answers = (
                r.recommend(**request, explain=True, titles=True)
                for r in (twin, get_fitted(name))
            )
            assert_frame_equal(*answers, check_exact=True)


@pytest.mark.parametrize("name", LEARNED)
def test_new_users_and_neighbours_follow_the_planted_tastes(name):
    recommender, same = get_fitted(name), []
    for taste in range(TASTES):
        history = [item_id(taste + TASTES * n) for n in range(3)]
        found = recommender.recommend(history=history, k=5)["item"]
        assert not found.isin(history).any()
        same.append(taste_of(found) == taste)
    assert np.mean(same) > 0.4  # Chance is below 0.1.
    near = recommender.similar(k=3)
    assert (near["item"] != near["similar"]).all()
    assert (taste_of(near["item"]) == taste_of(near["similar"])).mean() > 0.4


@pytest.mark.parametrize("name", LEARNED)
def test_new_items_follow_their_content_and_change_no_trained_score(name):
    before = get_fitted(name)
    after = copy.copy(before).add_items(features=FEATURES)
    new = [item_id(row) for row in range(100, 110)]
    assert after.items.tolist() == [*before.items, *new]
    trained = PAIRS["item"] if name not in ("hybrid", "filter") else before.items
    assert_frame_equal(
        *(r.recommend(candidates=trained) for r in (after, before)), atol=1e-5
    )
    for untrained in new, ITEMS["item"][-10:]:
        near = after.similar(untrained, 3, candidates=PAIRS["item"])
        assert (taste_of(near["item"]) == taste_of(near["similar"])).mean() > 0.6
        if name in ("hybrid", "filter"):
            continue  # Validation found that nobody chooses these.
        found = after.recommend(k=20, explain=True)
        assert found["item"].isin(untrained).any()
        placed = found[found["item"].isin(untrained) & (found["score"] > 0)]
        assert placed["modality"].isin(["text", "image"]).all()
    assert len(after.recommend(history=new[0])) == 10


def test_a_mostly_cold_catalogue_does_not_crowd_out_the_trained_items():
    copies = {
        name: pd.concat([x, *(x.assign(item=f"{n}-" + x["item"]) for n in range(9))])
        for name, x in FEATURES.items()
    }
    metrics = fit_shop("lightgcn", (PAIRS, copies["text"][["item"]], copies)).metrics
    groups = pd.DataFrame(metrics["by_popularity"])
    found = (groups["found@20"] * groups["pairs"]).sum() / groups["pairs"].sum()
    assert 0 < metrics["cold_strength"] < 1
    assert found > 0.9 * metrics["test"]["recall@20"]


def test_items_that_cannot_be_added():
    recommender = copy.copy(get_fitted("lattice"))
    narrow = pd.DataFrame({"item": ["x"], "features": [np.ones(3)]})
    for given, cause in [
        ({"features": {"text": narrow}}, "3 wide"),
        ({"features": {"sound": narrow}}, "unknown modality 'sound'"),
        ({"items": pd.DataFrame({"item": ["x"]})}, "no features .* 'x'"),
        ({"images": "."}, "encoded no pictures"),
    ]:
        with pytest.raises(InputError, match=cause):
            recommender.add_items(**given)
    assert len(recommender.items) == 100
    with pytest.raises(InputError, match="no item features"):
        copy.copy(get_fitted("popular")).add_items(features=FEATURES)


def test_candidates_and_blocks_filter_the_full_ranking():
    recommender = get_fitted("lattice")
    allowed, blocked = ITEMS["item"][::-3], ITEMS["item"][::2]
    for method, column in (
        (recommender.recommend, "item"),
        (recommender.similar, "similar"),
    ):
        full = method(k=100)
        for candidates in allowed, None:
            kept = full[column].isin(ITEMS["item"] if candidates is None else allowed)
            expected = full[kept & ~full[column].isin(blocked)]
            expected = expected.groupby(full.columns[0], sort=False).head(4)
            found = method(k=4, candidates=candidates, block=blocked)
            assert found[column].tolist() == expected[column].tolist()
    assert get_fitted("ncf").recommend(candidates=[], explain=True).empty
    assert recommender.recommend([], explain=True).empty


@pytest.mark.parametrize("layers", [1, 3])
def test_reasons_are_terms_of_the_score(layers):
    data, _ = split_shop()
    given = {"epochs": 2, "num_layers": layers, "item_layers": layers, "device": "cpu"}
    settings = make_settings(model="lattice", **given)
    model = build_model(data, settings)
    fit(model, data, progress=False, **settings.for_fit())
    model.requires_grad_(False)
    served = Recommender("lattice", **given).fit(data, refit=False, progress=False)
    found = served.recommend(k=3, explain=True)
    users = torch.tensor(served.users.get_indexer(found["user"]))
    items = torch.tensor(served.items.get_indexer(found["item"]))
    user, item = model()

    def dense(edge_index, weight, size):
        return torch.zeros(size, size).index_put_((*edge_index.flip(0),), weight, True)

    backbone = model.backbone
    adjacency = dense(backbone.edge_index, backbone.edge_weight, 250)
    table = torch.cat([backbone.user_emb, backbone.item_emb])
    sent = sum(adjacency.matrix_power(n) @ table for n in range(layers))[150:]
    weight = adjacency[users, 150:]
    terms = (weight * (item[items] @ sent.T)).masked_fill(weight == 0, -torch.inf)
    assert found["because"].tolist() == served.items[terms.argmax(1).numpy()].tolist()

    fused, x_dict = model.conv.graph, schema.features(data)
    model.load_state_dict(model.state_dict())  # Drops the cached graphs.
    graphs = [
        share * dense(*fused.graphs[name](x_dict[name]), 100)
        for name, share in fused.modality_weights.items()
    ]
    inner = sum(graphs).matrix_power(layers - 1) @ backbone.item_emb
    length = (sum(graphs) @ inner).norm(dim=1, keepdim=True)
    parts = torch.stack(
        [(g @ inner / length)[items] * user[users] for g in graphs]
    ).sum(2)
    rest = (backbone()[1][items] * user[users]).sum(1)
    np.testing.assert_allclose(parts.sum(0) + rest, found["score"], atol=1e-5)
    largest, which = parts.max(0)
    np.testing.assert_allclose(found["modality_score"], largest.relu(), atol=1e-5)
    names = np.array(list(fused.modality_weights))[which]
    assert found["modality"].tolist() == np.where(largest > 0, names, "").tolist()


def test_a_new_users_reason_is_the_item_that_scores_highest_alone():
    recommender, history = get_fitted("lattice"), ["001", "002", "013"]
    found = recommender.recommend(history=history, explain=True).set_index("item")
    alone = pd.DataFrame(
        {
            id: recommender.recommend(history=id, k=100).set_index("item")["score"]
            for id in history
        }
    ).loc[found.index]
    assert found["because"].tolist() == alone.idxmax(axis=1).tolist()
    np.testing.assert_allclose(found["score"], alone.mean(axis=1), atol=1e-5)


def test_the_refit_is_a_training_on_all_pairs_for_the_chosen_epochs():
    refitted, plain = get_fitted("mf"), fit_shop("mf", refit=False)
    assert refitted.metrics["test"] == plain.metrics["test"]
    data, parts = split_shop()
    store = data[schema.INTERACTS]
    store.edge_index = torch.cat(list(schema.parts(data).values()), dim=1).unique(dim=1)
    epochs = plain.metrics["best_epoch"]
    settings = make_settings(
        **plain.settings | {"epochs": epochs, "eval_every": epochs}
    )
    model = build_model(data, settings)
    fit(model, data, progress=False, **settings.for_fit())
    np.testing.assert_equal(
        refitted._run.arrays["user"], model.user_emb.numpy(force=True)
    )
    with pytest.raises(InputError, match=f"trained on {len(parts['test'])} of"):
        refitted.evaluate(parts["test"])
    with pytest.raises(InputError, match="trained on 1 of"):
        plain.evaluate(pd.concat([parts["test"], parts["train"][:1]]))


def test_a_given_split_is_not_reget_fitted():
    data, _ = split_shop()
    data.split = "given"
    del data[schema.INTERACTS].test_edge_index
    metrics = Recommender("popular").fit(data).metrics
    assert (metrics["refit"], metrics["test"]) == (False, None)
    assert metrics["popular"] == metrics["val"]


def test_results_by_popularity():
    recommender = Recommender("popular").fit(split_shop()[0], split="cold", refit=False)
    groups = pd.DataFrame(recommender.metrics["by_popularity"]).set_index(
        "interactions"
    )
    assert groups["items"].sum() == 100
    assert groups.loc["cold"].tolist() == [
        28,
        recommender.metrics["data"]["test"],
        0,
        0,
        0,
    ]
    assert 0.2 <= recommender.metrics["coverage"] < 0.4
    assert groups["slots"].sum() == pytest.approx(1)


def test_exported_vectors_give_the_scores_and_remember_their_pairs(tmp_path):
    recommender = get_fitted("lattice")
    recommender.export(tmp_path / "items.parquet")
    recommender.export(tmp_path / "users.jsonl", "user")
    items = pd.read_parquet(tmp_path / "items.parquet").set_index("id")
    users = pd.read_json(tmp_path / "users.jsonl", lines=True).set_index("id")
    assert items["title"].tolist() == ITEMS["title"].tolist()
    found = recommender.recommend("u5")
    scores = np.stack(items["embedding"][found["item"]]) @ users["embedding"]["u5"]
    np.testing.assert_allclose(found["score"], scores, atol=1e-5)

    recommender.export(tmp_path / "items.npz")
    with pytest.raises(InputError, match="pre-trained on"):
        load_data(PAIRS, features={"old": tmp_path / "items.npz"})
    with pytest.raises(InputError, match="network"):
        get_fitted("ncf").export(tmp_path / "users.npz", "user")


@pytest.mark.parametrize("route", ["init", "features"])
def test_pairs_that_pre_training_saw_are_refused(route, tmp_path):
    lacking = get_fitted("mf").recommend("u0", 2, candidates=PAIRS["item"])[
        ["user", "item"]
    ]
    seen = pd.concat([split_shop()[1]["train"], lacking[:1]])
    Recommender("mf", epochs=1).fit(seen, progress=False).export(tmp_path / "seen.npz")
    init, features = tmp_path / "seen.npz", None
    if route == "features":
        init, features = None, {"old": init}
    recommender = Recommender("mf", init=init, epochs=1)
    recommender.fit(PAIRS, features=features, progress=False).save(tmp_path / "run")
    loaded = Recommender.load(tmp_path / "run")
    assert loaded.evaluate(lacking[1:]).protocol["pairs"] == 1
    with pytest.raises(InputError, match="pre-trained on 1 of"):
        loaded.evaluate(lacking)


def test_bad_requests_name_their_cause():
    recommender = get_fitted("lattice")
    new = pd.DataFrame({"user": ["u0", "zed"], "item": ["099", "099"]})
    for call, cause in [
        (lambda: recommender.recommend(["u1", "zed"]), "unknown user 'zed'"),
        (lambda: recommender.recommend(history=[7]), "unknown item '7'"),
        (lambda: recommender.recommend(history=None), "`history` is None"),
        (lambda: recommender.recommend(None, history=None), "`history` is None"),
        (lambda: recommender.recommend(history={"001": 9.0}), "weights"),
        (lambda: recommender.recommend(block=[7]), "leading zeros"),
        (lambda: recommender.recommend(candidates=["007 "]), "spaces"),
        (lambda: recommender.recommend(block=ITEMS), "got a DataFrame"),
        (lambda: recommender.recommend(block=[["001"]]), "text or numbers"),
        (lambda: recommender.recommend(block=Path("block.txt")), "text or numbers"),
        (lambda: recommender.similar("zed"), "unknown item 'zed'"),
        (lambda: recommender.evaluate(new), "unknown user 'zed'"),
        (lambda: recommender.recommend(k=0), "above 0"),
        (lambda: recommender.recommend(history=[]), "at least one"),
        (lambda: recommender.recommend("u1", history="001"), "not both"),
        (lambda: get_fitted("popular").similar("001"), "cannot tell"),
        (lambda: Recommender().recommend(), "not trained"),
    ]:
        with pytest.raises(InputError, match=cause):
            call()
    assert recommender.evaluate(new, skip_unknown=True).protocol["skipped"] == 1


def test_history_may_be_none_beside_users():
    recommender = get_fitted("lattice")
    assert_frame_equal(
        recommender.recommend("u1", history=None), recommender.recommend("u1")
    )


def test_unknown_ids_in_block_and_candidates_are_ignored():
    recommender = get_fitted("lattice")
    for method in recommender.recommend, recommender.similar:
        assert_frame_equal(
            method(candidates=["001", "zed", "002", "003"], block=["gone", "002"]),
            method(candidates=["001", "003"]),
        )
        assert_frame_equal(method(block=[]), method(block="zed"))
        assert method(candidates=["zed"]).empty


@pytest.mark.parametrize("refit", [True, False])
@pytest.mark.parametrize("name", LEARNED)
def test_an_item_without_interactions_or_features_has_no_neighbours(name, refit):
    features = {key: x[x["item"] != "095"] for key, x in FEATURES.items()}
    recommender = fit_shop(name, (PAIRS, ITEMS, features), {"epochs": 1}, refit=refit)
    assert recommender.similar("095").empty
    found = recommender.similar(k=100)
    assert "095" not in {*found["item"], *found["similar"]}
    # Without a refit, only some models' vectors of cold items come from content.
    uses_content = refit or name in ("hybrid", "filter", "lattice")
    assert ("096" in set(found["item"])) == uses_content


@pytest.mark.parametrize("is_listed", [True, False], ids=["current", "older run"])
def test_fit_derives_size_defaults_again(is_listed, monkeypatch, tmp_path):
    def refit_on_large_data(**settings):
        Recommender(epochs=1, **settings).fit(PAIRS, progress=False).save(
            tmp_path, True
        )
        loaded = Recommender.load(tmp_path)
        if not is_listed:
            del loaded._run.manifest["derived_settings"]
        with monkeypatch.context() as patch:
            patch.setattr(schema, "LARGE_PAIRS", len(PAIRS))
            copies = [PAIRS.assign(user=f"{n}" + PAIRS["user"]) for n in range(2)]
            used = loaded.fit(pd.concat(copies), progress=False).metrics["settings"]
        return used["large"], used["channels"]

    assert refit_on_large_data() == (True, 64)
    assert refit_on_large_data(channels=16) == (True, 16)
    if is_listed:
        assert refit_on_large_data(large=False, channels=128) == (False, 128)


@pytest.mark.parametrize("name", ["hybrid", "lightgcn"])
def test_large_false_scores_all_test_users(name, monkeypatch):
    expected = fit_shop(name, settings={"epochs": 1}, refit=False).metrics
    monkeypatch.setattr(schema, "LARGE_ITEMS", 10)
    for module in "evaluation.ranking", "artifacts.training_job", "training.experiment":
        monkeypatch.setattr(
            f"pyg_mmrec.{module}.compute_user_sample_size", lambda *_: 40
        )
    found = fit_shop(name, settings={"epochs": 1, "large": False}, refit=False).metrics
    assert "sampled_users" not in found["protocol"]
    for key in "val", "test", "popular", "learned_half", "by_popularity":
        assert found.get(key) == expected.get(key)


def test_resume_never_serves_outdated_titles(tmp_path):
    fit_shop("popular", out=tmp_path)
    shop = PAIRS, ITEMS.assign(title="new " + ITEMS["title"]), FEATURES
    with pytest.raises(InputError, match="changed"):
        fit_shop("popular", shop, out=tmp_path, resume=True)
    served = fit_shop("popular", shop, out=tmp_path, resume=True, overwrite=True)
    assert served.recommend(titles=True)["title"].str.startswith("new ").all()


def test_numbers_stand_for_their_text(data):
    recommender = Recommender("popular").fit(data)
    blocked = float(recommender.recommend(7)["item"][0])
    assert (
        blocked
        not in recommender.recommend(7, block=[blocked])["item"].astype(int).values
    )
    for users in 7, [7], 7.0, np.array([7]), torch.tensor([7]), pd.Series(["7"]):
        assert recommender.recommend(users, 1)["user"].tolist() == ["7"]


def test_training_locks_its_output_directory(monkeypatch, tmp_path):
    def measure_during_another_fit(*args, measure=training_job.measure_model, **kwargs):
        with ThreadPoolExecutor(1) as pool, pytest.raises(InputError, match="locked"):
            pool.submit(fit_shop, "filter", out=tmp_path).result()
        return measure(*args, **kwargs)

    monkeypatch.setattr(training_job, "measure_model", measure_during_another_fit)
    fit_shop("popular", out=tmp_path)
    assert Recommender.load(tmp_path).settings["model"] == "popular"
