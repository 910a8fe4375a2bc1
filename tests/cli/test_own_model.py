import json
import shutil
import subprocess
import sys
from pathlib import Path

from pyg_mmrec.cli.messages import translate_arguments
from pyg_mmrec.datasets import write_power_law

EXAMPLE = Path(__file__).parents[2] / "examples" / "own_model.py"


def test_model_file_is_tuned_trained_and_served_without_its_source(tmp_path):
    def run_command(*arguments):
        command = [sys.executable, "-m", "pyg_mmrec", *arguments]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result.stdout

    write_power_law(tmp_path / "data", 200, 150, 2500, {"text": 8})
    shutil.copy(EXAMPLE, tmp_path / "mine.py")
    model = "--model", "mine.py:DropoutGCN"
    output = run_command("tune", "data", *model, "--set", "epochs=2", "--trials", "2")
    flags = output.splitlines()[-1].split()
    assert "model=mine.py:DropoutGCN" in flags
    assert any(flag.startswith("edge_dropout=") for flag in flags)

    run_command("train", "data", *flags, "--out", "run")
    metrics = json.loads((tmp_path / "run" / "metrics.json").read_text())
    assert metrics["settings"]["model"] == "dropout_gcn"
    assert list(metrics["loss_terms"]) == ["bpr", "alignment"]

    (tmp_path / "mine.py").unlink()
    assert len(run_command("recommend", "run", "--users", "1", "-k", "3").split()) == 4


def test_messages_name_flags_in_place_of_arguments():
    flags = {"--overwrite", "--no-refit", "--min-rating", "--device"}
    message = (
        "`overwrite=True`, `refit=False`, `min_rating`, `device='cpu'`, "
        "`columns={'user': 1, 'item': 'sku'}`, `other`"
    )
    assert translate_arguments(message, flags) == (
        "--overwrite, --no-refit, --min-rating, --device cpu, "
        "--user-column 1 --item-column sku, `other`"
    )
