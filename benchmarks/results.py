"""From the results' JSON to Markdown tables, plots and the documentation."""

import json
import re
import statistics
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).parents[1]
RESULTS_DIRECTORY = ROOT / "benchmarks" / "results"
SETTINGS, SELECTION_METRIC = "Settings", "Val Recall@20"
PLOT_COLUMNS = "Model", "Fit time", "Test Recall@20"

_TABLE_PATTERN = re.compile(r"(<!-- results: (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)


def aggregate_rows(result):
    """Pools the values of rows with the same text, such as those of several seeds.

    Of the rows that then differ only in their settings, the best on validation stays.
    """
    pooled, best = {}, {}
    for part in result["parts"].values():
        for row in part["rows"]:
            merged = pooled.setdefault(_get_row_key(row), {})
            for column, cell in row.items():
                if isinstance(cell, dict) and merged.get(column):
                    cell = cell | {"values": merged[column]["values"] + cell["values"]}
                merged[column] = cell
    for row in pooled.values():
        key = _get_row_key(
            row, excluded_column=SETTINGS if row.get(SELECTION_METRIC) else None
        )
        if key not in best or _compute_mean(row[SELECTION_METRIC]) > _compute_mean(
            best[key][SELECTION_METRIC]
        ):
            best[key] = row
    return list(best.values())


def format_markdown(result):
    """The command, the table and the hardware."""
    rows = aggregate_rows(result)
    columns = list({column: None for row in rows for column in row})
    is_text = [any(isinstance(row.get(c), str) for row in rows) for c in columns]
    lines = [columns, ["---" if text else "--:" for text in is_text]]
    lines += [[format_cell(row.get(column, "")) for column in columns] for row in rows]
    table = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    machines = " ".join(
        {_format_machine(part): None for part in result["parts"].values()}
    )
    return f"```sh\n{result['command']}\n```\n\n{table}\n\n{machines}"


def format_cell(cell):
    """A score's mean ± deviation, and anything else's median."""
    if not isinstance(cell, dict):
        return "not run" if cell is None else cell
    values, unit = cell["values"], cell["unit"]
    if not unit:
        spread = f" ± {statistics.stdev(values):.4f}" if len(values) > 1 else ""
        return re.sub(r"\b0\.", ".", f"{_compute_mean(cell):.4f}{spread}")
    if unit == "x":
        ends = (
            f" ({_format_number(min(values), 2)} to {_format_number(max(values), 2)})"
        )
        return (
            f"{_format_number(statistics.median(values), 2)}x{ends * (len(values) > 1)}"
        )
    median = statistics.median(values)
    if unit == "s" and median < 1:
        median, unit = median * 1000, "ms"
    return f"{_format_number(median, 3)} {unit}"


def plot_result(result, path):
    """Draws time against accuracy, if the table has both and is of one data set."""
    rows = [row for row in aggregate_rows(result) if all(map(row.get, PLOT_COLUMNS))]
    if len({row.get("Data") for row in rows}) == 1 and find_spec("matplotlib"):
        from benchmarks.plot import plot_time_against_accuracy

        plot_time_against_accuracy(rows, path)


def list_pages():
    return [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def update_tables(text):
    """A page with each marked table rewritten from the recorded results."""

    def format_table(match):
        result = json.loads((RESULTS_DIRECTORY / f"{match[2]}.json").read_bytes())
        return f"{match[1]}{format_markdown(result)}\n{match[3]}"

    return _TABLE_PATTERN.sub(format_table, text)


def update_docs():
    for page in list_pages():
        text = page.read_text(encoding="utf-8")
        if (new := update_tables(text)) != text:
            page.write_text(new, encoding="utf-8")
    for path in RESULTS_DIRECTORY.glob("*.json"):
        plot_result(json.loads(path.read_bytes()), ROOT / "docs" / f"{path.stem}.svg")


def _get_row_key(row, excluded_column=None):
    return tuple(
        (c, v) for c, v in row.items() if isinstance(v, str) and c != excluded_column
    )


def _compute_mean(cell):
    return statistics.mean(cell["values"])


def _format_number(value, digits):
    return f"{value:,.0f}" if value >= 10 ** (digits - 1) else f"{value:#.{digits}g}"


def _format_machine(part):
    machine, versions = part["hardware"], part["versions"]
    threads = f"{machine['threads']} thread{'s' * (machine['threads'] > 1)}"
    gpu = f"{machine['gpu']}, " if machine.get("gpu") else ""
    return (
        f"*{gpu}{machine['cpu']} ({machine['instructions']}), {threads}, "
        f"torch {versions['torch']}, PyG {versions['torch-geometric']}.*"
    )
