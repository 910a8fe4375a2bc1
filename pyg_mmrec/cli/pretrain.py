from functools import partial
from typing import Annotated

from typer import Option, echo

from pyg_mmrec.cli.job import start_job
from pyg_mmrec.cli.options import (
    Assignments,
    DataOptions,
    Device,
    Out,
    Overwrite,
    Resume,
    Seed,
    collect_settings,
    expand_option_groups,
)


@expand_option_groups
def pretrain(
    source: DataOptions,
    preset: Annotated[
        str, Option(help="default, or paper for the authors'.")
    ] = "default",
    epochs: Annotated[int | None, Option(help="The maximum number of epochs.")] = None,
    batch_size: Annotated[int | None, Option(help="Default: up to 256.")] = None,
    seed: Seed = None,
    assignments: Assignments = None,
    device: Device = None,
    out: Out = None,
    resume: Resume = False,
    overwrite: Overwrite = False,
) -> None:
    """Pre-train PMGT on the training interactions, and export item embeddings."""
    from pyg_mmrec.artifacts.lifecycle import RunOutput, run_job
    from pyg_mmrec.artifacts.pretraining_job import PretrainingJob
    from pyg_mmrec.datasets.pretrained import EMBEDDINGS
    from pyg_mmrec.training.pretrain_settings import PretrainSettings

    given = collect_settings(
        assignments, epochs=epochs, batch_size=batch_size, seed=seed, device=device
    )
    settings = PretrainSettings.of(preset, **given)
    RunOutput(out, resume)  # Fails if there is nothing to resume.
    load_data = partial(source.load_data, settings.device)
    with start_job(out, "pmgt") as out:
        job, output = PretrainingJob(settings), RunOutput(out, resume, overwrite)
        with run_job(job, load_data, output, source.name) as result:
            report = result.metrics
        edges, isolated = report["data"]["edges"], report["data"]["isolated_items"]
        echo(f"Item graph: {edges:,} edges, and {isolated:,} items without one.")
        echo(f"AUC on held-out edges: {report['val']['auc']:.4f}")
        echo(f"Wrote {out / EMBEDDINGS}. Use it with: train --init {out}")
