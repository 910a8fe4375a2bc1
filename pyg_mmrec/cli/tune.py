from pathlib import Path
from typing import Annotated

from typer import Option, echo

from pyg_mmrec.cli.options import (
    DataOptions,
    Device,
    Init,
    Model,
    Seed,
    collect_settings,
    expand_option_groups,
    make_run_path,
)


@expand_option_groups
def tune(
    source: DataOptions,
    model: Model = None,
    minutes: Annotated[
        float, Option(min=0, help="The study's budget. A started trial is finished.")
    ] = 30,
    trials: Annotated[
        int | None, Option(min=1, help="The maximum number of trials.")
    ] = None,
    seed: Seed = None,
    assignments: Annotated[
        list[str] | None,
        Option("--set", metavar="NAME=VALUE", help="A setting to hold fixed."),
    ] = None,
    init: Init = None,
    device: Device = None,
    out: Annotated[
        Path | None, Option(help="The study's directory. An existing study continues.")
    ] = None,
) -> None:
    """Search a model's settings on validation."""
    from pyg_mmrec.training import make_settings
    from pyg_mmrec.training import tune as tuning

    fixed = collect_settings(assignments, model=model, seed=seed, device=device)
    settings = make_settings(**fixed)
    out = out or make_run_path(f"tune-{settings.model.removeprefix('class ')}")
    data = source.load_data(settings.device)
    echo(f"Tuning in {out}")
    best = tuning.tune(data, out, minutes, trials, init, echo, **fixed)
    echo(
        f"Best of {best['trials']}: val {best['metric']} {best['val']:.4f}, against "
        f"{best['default']:.4f} with the defaults. Train it on the same data with:"
    )
    echo(tuning.format_flags(best["settings"]) + (f" --init {init}" if init else ""))
