import io
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest

from pyg_mmrec import Recommender
from pyg_mmrec.errors import InputError
from tests.shop import fit_shop, make_shop


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    pairs, items, features = make_shop()
    pairs["user"] = pairs["user"].replace({"u3": "-3", "u4": "--x"})
    recommender = fit_shop(shop=(pairs, items, features), settings={"epochs": 2})
    recommender.save(directory := tmp_path_factory.mktemp("run"))
    return directory, recommender


def parse_output(capsys):
    return pd.read_csv(io.StringIO(capsys.readouterr().out), dtype=str)


def test_a_new_process_answers_alike_and_without_torch(saved):
    directory, recommender = saved
    start = [sys.executable, "-X", "importtime", "-m", "pyg_mmrec"]
    for args in ["--help"], ["recommend", directory, "--users", "u1", "u2"]:
        done = subprocess.run(
            [*start, *args], capture_output=True, text=True, check=True
        )
        assert "typer" in done.stderr
        assert "torch" not in done.stderr
    expected = recommender.recommend(["u1", "u2"])
    assert done.stdout == expected.to_csv(index=False, lineterminator="\n")


@pytest.mark.filterwarnings("ignore:a leading")
def test_several_ids_follow_one_flag(command, saved, capsys):
    args = "--users", "u1", "-3", "-k1", "--users=--x", "u2"
    assert command("recommend", saved[0], *args) == 0
    assert parse_output(capsys)["user"].tolist() == ["u1", "-3", "'--x", "u2"]


def test_lists_with_files_of_candidates_and_blocks(command, saved, tmp_path, capsys):
    (tmp_path / "stock.csv").write_text("item\n001\n002\n003\n004\n")
    (tmp_path / "gone.txt").write_text("002\n")
    limits = "--candidates", "stock.csv", "--block", "gone.txt"
    assert command("similar", saved[0], "--items", "001", *limits) == 0
    assert set(parse_output(capsys)["similar"]) == {"003", "004"}
    more = "--explain", "--titles", "--out", "new.parquet"
    assert (
        command("recommend", saved[0], "--history", "003", "004", *limits, *more) == 0
    )
    found = pd.read_parquet(tmp_path / "new.parquet")
    assert found[["item", "title"]].values.tolist() == [["001", "=1+1 1"]]
    assert found["because"][0] in ("003", "004")
    assert ".parquet" in command("recommend", saved[0], "--out", "a.xlsx")


def test_evaluate(command, saved, tmp_path, capsys):
    directory, recommender = saved
    assert command("evaluate", directory) == 0
    assert f"{recommender.metrics['test']['ndcg@20']:.4f}" in capsys.readouterr().out
    second = recommender.recommend("u1")["item"][1]
    (tmp_path / "new.csv").write_text(f"who,item\nu1,{second}\nzed,001\n")
    args = "evaluate", directory, "new.csv", "--user-column", "who"
    assert "'zed'" in command(*args)
    assert command(*args, "--skip-unknown") == 0
    assert ["map@10", "0.5000"] in map(str.split, capsys.readouterr().out.splitlines())


def test_add_export_and_report(command, saved, tmp_path):
    shutil.copytree(saved[0], tmp_path / "run")
    make_shop()[2]["text"].to_parquet(tmp_path / "text.parquet")
    args = "add", "run", "--features", "text=text.parquet"
    assert "--overwrite" in command(*args)
    assert command(*args, "--overwrite") == 0
    assert len(Recommender.load("run").items) == 110
    assert command("export", "run", "--out", "items.parquet") == 0
    assert len(pd.read_parquet("items.parquet")) == 110
    assert command("report", "run") == 0
    assert (tmp_path / "run" / "report.html").exists()


def test_empty_files_and_unknown_ids_limit_nothing(command, saved, tmp_path, capsys):
    (tmp_path / "empty.txt").touch()
    (tmp_path / "stock.txt").write_text("003\ncafé\n", encoding="cp1252")
    limits = "--block", "empty.txt", "--candidates", "stock.txt", "--encoding", "cp1252"
    assert command("similar", saved[0], "--items", "001", *limits) == 0
    output = capsys.readouterr()
    assert "ignored 1 of 2 IDs that the run lacks ('café')" in output.err
    assert [row.split(",")[1] for row in output.out.splitlines()] == ["similar", "003"]


def test_add_with_nothing_new_leaves_the_run(command, saved, tmp_path):
    shutil.copytree(saved[0], tmp_path / "run")
    manifest = (tmp_path / "run" / "run.json").read_bytes()
    (tmp_path / "items.csv").write_text("item,title\n001,café\n", encoding="cp1252")
    args = "add", "run", "--items", "items.csv", "--encoding", "cp1252"
    assert command(*args, "--overwrite") == 0
    assert (tmp_path / "run" / "run.json").read_bytes() == manifest
    (tmp_path / "items.csv").write_text("item,title\n")
    assert command(*args, "--out", "copy") == 0
    assert Recommender.load("copy").items.equals(saved[1].items)


def test_add_locks_the_run_from_loading_to_saving(
    command, saved, tmp_path, monkeypatch
):
    def add_during_another_save(self, add_items=Recommender.add_items, **options):
        with ThreadPoolExecutor(1) as pool, pytest.raises(InputError, match="locked"):
            pool.submit(saved[1].save, tmp_path / "run", overwrite=True).result()
        return add_items(self, **options)

    monkeypatch.setattr(Recommender, "add_items", add_during_another_save)
    shutil.copytree(saved[0], tmp_path / "run")
    make_shop()[2]["text"].to_parquet(tmp_path / "text.parquet")
    assert command("add", "run", "--features", "text=text.parquet", "--overwrite") == 0
    assert len(Recommender.load("run").items) == 110
