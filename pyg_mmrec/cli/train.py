from importlib.util import find_spec
from typing import Annotated, Any

from typer import Option, echo

from pyg_mmrec.cli.display import print_metrics
from pyg_mmrec.cli.job import start_job
from pyg_mmrec.cli.options import (
    Assignments,
    DataOptions,
    Device,
    Init,
    Model,
    Out,
    Overwrite,
    Resume,
    Seed,
    collect_settings,
    expand_option_groups,
)


@expand_option_groups
def train(
    source: DataOptions,
    model: Model = None,
    backbone: Annotated[
        str | None, Option(help="Under LATTICE: lightgcn (default), ngcf or mf.")
    ] = None,
    preset: Annotated[
        str, Option(help="default, or paper for the authors'.")
    ] = "default",
    epochs: Annotated[int | None, Option(help="The maximum number of epochs.")] = None,
    batch_size: Annotated[
        int | None, Option(help="Default: by the data's size.")
    ] = None,
    seed: Seed = None,
    assignments: Assignments = None,
    init: Init = None,
    exclude_val: Annotated[
        bool,
        Option("--exclude-val", help="Also exclude validation items at test time."),
    ] = False,
    negatives: Annotated[
        int | None, Option(help="Measure among this many sampled items, not all.")
    ] = None,
    refit: Annotated[
        bool, Option(help="After a split made here, train again on all pairs.")
    ] = True,
    device: Device = None,
    out: Out = None,
    resume: Resume = False,
    overwrite: Overwrite = False,
) -> None:
    """Train a model, print its metrics, and save it."""
    from pyg_mmrec.artifacts.lifecycle import RunOutput, run_job
    from pyg_mmrec.artifacts.run_directory import REPORT
    from pyg_mmrec.artifacts.training_job import TrainingJob, TrainingOptions
    from pyg_mmrec.training import make_settings
    from pyg_mmrec.utils.distributed import get_job_group

    RunOutput(out, resume)  # Fails if there is nothing to resume.
    given = collect_settings(
        assignments,
        model=model,
        backbone=backbone,
        epochs=epochs,
        batch_size=batch_size,
        seed=seed,
        device=device,
    )
    settings = make_settings(preset, **given)
    job = TrainingJob(settings, TrainingOptions(init, refit, exclude_val, negatives))
    with start_job(out, settings.model.removeprefix("class ")) as out:

        def load_data() -> Any:
            data = source.load_data(settings.device)
            echo(f"Training {settings.model} in {out}")
            return data

        output = RunOutput(out, resume, overwrite)
        with run_job(job, load_data, output, source.name) as run:
            print_metrics(run.manifest["metrics"])
            echo(f"Saved the recommender in {out}")
            if get_job_group().rank == 0 and find_spec("matplotlib"):
                from pyg_mmrec.artifacts.report import write_report

                write_report(run, out / REPORT)
                echo(f"Wrote {out / REPORT}")
