from typing import TYPE_CHECKING, Any

from typer import echo

from pyg_mmrec.cli.messages import translate_arguments

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData


def describe_data(source: str, data: "HeteroData") -> str:
    from pyg_mmrec import schema

    num_users, num_items = schema.sizes(data)
    counts = (f"{pairs.size(1):,} {part}" for part, pairs in schema.parts(data).items())
    lines = list(getattr(data, "summary", []))
    for name in schema.neighbor_graphs(data):
        lines.append(f"{name}: a precomputed neighbour graph")
    sizes = f"{num_users:,} users, {num_items:,} items"
    lines.append(f"{source}: {sizes}; {', '.join(counts)}")
    return translate_arguments("\n".join(lines), flags=())


def print_metrics(report: dict[str, Any]) -> None:
    parts = [part for part in ("val", "test", "new", "popular") if report.get(part)]
    echo(" " * 14 + "".join(f"{part:>9}" for part in parts))
    for name in report[parts[0]]:
        values = (f"{report[p][name]:9.4f}" for p in parts if name in report[p])
        echo(f"{name:<14}" + "".join(values))
    protocol = report["protocol"]
    echo(
        f"Split: {protocol['split']}. Ranked: {protocol['candidates']}, without the "
        f"user's {' and '.join(protocol['excluded'])} items."
    )
    if size := protocol.get("sampled_users"):
        echo(f"Large data: these are from fixed samples of up to {size:,} users.")
    if report.get("refit"):
        echo("The saved recommender was then refitted on all interactions.")
