"""A pre-training run: PMGT's weights, the item embeddings and the metrics."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from time import perf_counter
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from pyg_mmrec import schema
from pyg_mmrec.artifacts.lifecycle import Job
from pyg_mmrec.artifacts.run_directory import METRICS, RECOMMENDER_FILES, RunFiles
from pyg_mmrec.datasets.pretrained import EMBEDDINGS, write_embeddings
from pyg_mmrec.io import storage
from pyg_mmrec.models.pmgt import PMGT, WEIGHTS
from pyg_mmrec.training.capacity import check_memory, estimate_pretraining_memory
from pyg_mmrec.training.checkpoint import Checkpoint
from pyg_mmrec.training.fingerprint import Fingerprint, hash_data
from pyg_mmrec.training.item_graph import item_graph
from pyg_mmrec.training.pretrain_settings import PretrainSettings
from pyg_mmrec.training.pretraining import pretrain_model


@dataclass
class PretrainingResult:
    """A run that was already finished has only its metrics."""

    metrics: dict[str, Any] = field(default_factory=dict)
    trained: tuple[PMGT, Tensor] | None = None


class PretrainingJob(Job[PretrainingResult]):
    files = RunFiles(
        "pretraining.safetensors",
        (METRICS, EMBEDDINGS, WEIGHTS),
        (RECOMMENDER_FILES.checkpoint, RECOMMENDER_FILES.results[0]),
    )

    def __init__(self, settings: PretrainSettings) -> None:
        self.settings = settings

    def prepare_data(self, data: HeteroData) -> None:
        # The graph is built in main memory on any device.
        estimate = estimate_pretraining_memory(data, self.settings)
        check_memory(estimate, torch.device("cpu"))
        self.data = data

    def compute_fingerprint(self) -> Fingerprint:
        fingerprint = asdict(self.settings) | hash_data(self.data)
        del fingerprint["device"]
        return fingerprint

    def load_result(
        self, directory: Path
    ) -> tuple[PretrainingResult, Fingerprint, Fingerprint]:
        with storage.wrap_read_errors(directory / METRICS):
            metrics = json.loads((directory / METRICS).read_bytes())
        saved = metrics.get("recipe", {}) | {
            "embeddings": (directory / EMBEDDINGS).exists()
        }
        return PretrainingResult(metrics), saved, {"embeddings": True}

    def train_result(
        self, checkpoint: Checkpoint | None
    ) -> tuple[PretrainingResult, dict[str, Any]]:
        data, start = self.data, perf_counter()
        graph = item_graph(data, self.settings.graph_transform())
        graph_seconds = perf_counter() - start
        model, history = pretrain_model(graph, self.settings, True, checkpoint)
        user_count, item_count = schema.sizes(data)
        split = getattr(data, "split", "given")
        return PretrainingResult(trained=(model, model.embed(graph))), {
            "val": {history.monitor: history.scores[history.best_epoch]},
            "protocol": {"split": split, "scored": "held-out edges"},
            "settings": asdict(self.settings),
            "data": {
                "users": user_count,
                "items": item_count,
                "interactions": schema.pairs(data).size(1),
                "edges": graph.num_edges,
                "isolated_items": item_count - len(graph.edge_index[1].unique()),
            },
            **history.report(f"val {history.monitor}", graph_seconds),
        }

    def attach_metrics(
        self,
        result: PretrainingResult,
        metrics: dict[str, Any],
        fingerprint: Fingerprint | None,
    ) -> None:
        result.metrics = metrics | {"recipe": fingerprint}

    def save_result(self, result: PretrainingResult, directory: Path) -> None:
        assert result.trained is not None
        model, embeddings = result.trained
        # No file of an earlier run is replaced until all three are written.
        with (
            storage.stage_json(directory / METRICS, result.metrics),
            storage.write_atomically(directory / WEIGHTS) as weights_path,
        ):
            model.save(weights_path)
            with storage.write_atomically(directory / EMBEDDINGS) as path:
                write_embeddings(path, self.data, embeddings, directory / EMBEDDINGS)
