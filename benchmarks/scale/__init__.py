"""Time, memory and accuracy as a function of data size."""

from benchmarks.scale import accuracy, electronics, jobs, ranks

TABLES = {
    "growth": jobs.measure_growth,
    "whole-fit": jobs.measure_full_fit,
    "electronics": electronics.compare_epochs,
    "neighbors": accuracy.measure_neighbor_recall,
    "forced": accuracy.compare_large_data_path,
    "ranks": ranks.compare_rank_counts,
}
