import logging

import pandas as pd
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from pyg_mmrec import fit
from pyg_mmrec.errors import InputError
from pyg_mmrec.models import MF
from pyg_mmrec.training import CSVLogger, TensorBoardLogger, item_graph, pretrain


def fit_mf(data, channels=8, **options):
    torch.manual_seed(0)
    model = MF(data, channels)
    return model, fit(model, data, progress=False, **options)


def test_loggers_write_every_epoch(data, tmp_path):
    callbacks = [CSVLogger(tmp_path / "log.csv"), TensorBoardLogger(tmp_path / "board")]
    _, history = fit_mf(data, epochs=4, eval_every=2, callbacks=callbacks)
    table = pd.read_csv(tmp_path / "log.csv", index_col="epoch")
    assert table["loss"].tolist() == pytest.approx(history.losses)
    assert table["val/recall@20"].dropna().to_dict() == pytest.approx(history.scores)
    events = EventAccumulator(str(tmp_path / "board")).Reload().Scalars("loss")
    assert [event.step for event in events] == [1, 2, 3, 4]
    assert [event.value for event in events] == pytest.approx(history.losses)


def test_pretraining_logs_its_terms(data, tmp_path):
    logger = CSVLogger(tmp_path / "log.csv")
    pretrain(item_graph(data), progress=False, callbacks=[logger], epochs=1, channels=8)
    (row,) = pd.read_csv(logger.path).to_dict("records")
    assert row["loss"] == pytest.approx(row["loss/edge"] + row["loss/feature"])


def test_checkpoint_continues_training(data, tmp_path):
    path, epochs = tmp_path / "state.safetensors", []
    expected, _ = fit_mf(data, epochs=4)
    fit_mf(data, epochs=2, checkpoint=path)
    model, _ = fit_mf(
        data,
        epochs=4,
        checkpoint=path,
        callbacks=[lambda h: epochs.append(len(h.losses))],
    )
    assert epochs == [3, 4]
    torch.testing.assert_close(
        model.state_dict(), expected.state_dict(), atol=0, rtol=0
    )
    for changed in {"lr": 0.1}, {"channels": 4}:
        with pytest.raises(InputError, match="cannot resume"):
            fit_mf(data, checkpoint=path, **changed)


def test_library_installs_no_handler(data, capsys, caplog):
    assert not logging.getLogger("pyg_mmrec").handlers
    with caplog.at_level(logging.INFO):
        fit_mf(data, epochs=1, large=True, batch_size=10)
    assert "Large data" in caplog.text
    assert capsys.readouterr() == ("", "")
