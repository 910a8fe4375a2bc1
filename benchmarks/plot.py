"""The plot of time against accuracy."""

import statistics

import matplotlib
from matplotlib.figure import Figure

from benchmarks.results import PLOT_COLUMNS

_STYLE = {"svg.fonttype": "none", "svg.hashsalt": "fixed", "font.size": 9}
_OURS, _OTHERS = "#c2410c", "#475569"


@matplotlib.rc_context(_STYLE)
def plot_time_against_accuracy(rows, path):
    name, time, score = PLOT_COLUMNS
    figure = Figure(figsize=(7.5, 4.2), layout="constrained")
    axes = figure.subplots()
    for row in rows:
        point = [statistics.mean(row[column]["values"]) for column in (time, score)]
        color = _OURS if row.get("Source") == "pyg_mmrec" else _OTHERS
        point[0] = max(point[0], 0.1)
        axes.scatter(*point, color=color)
        axes.annotate(row[name], point, (6, -3), textcoords="offset points", c=color)
    axes.set(xscale="log", xlabel=f"{time} in seconds, from 0.1", ylabel=score)
    axes.set_title(f"{rows[0].get('Data', '')}: pyg_mmrec in orange, others in grey")
    axes.set_xlim(right=axes.get_xlim()[1] * 5)  # Room for the last label.
    axes.xaxis.set_major_formatter("{x:g}")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.2)
    figure.savefig(path, metadata={"Date": None})
