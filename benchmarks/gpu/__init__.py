"""The GPU tables. Without a GPU, only --quick runs, on the CPU."""

from benchmarks.gpu import jobs, operations, training
from benchmarks.speed import make_cases, make_table

TABLES = {
    "operations": make_table(
        *make_cases(operations.convolve_interactions, "baby"),
        *make_cases(
            operations.convolve_random_graph,
            (1_000_000, "hubs", 64),
            (200_000, "flat", 100),
        ),
        operations.convolve_learned_weights,
        operations.search_features,
        *make_cases(
            operations.search_random_rows, (200_000, 64, 10), (30_000, 1000, 100)
        ),
        operations.evaluate_embeddings,
        *make_cases(operations.sample_contexts, 512, 16_384),
    ),
    "epochs": make_table(
        *make_cases(training.train_lightgcn, "baby", "sports-mmrec"),
        *make_cases(training.train_lattice, "sports-mmrec"),
    ),
    "jobs": make_table(
        *make_cases(jobs.fit_recommender, ("hybrid", "sports-mmrec")),
        *make_cases(jobs.fit_recommender, ("hybrid", "clothing-mmrec")),
        *make_cases(jobs.fit_recommender, ("lattice", "clothing-mmrec")),
        *make_cases(jobs.pretrain_pmgt, "clothing-mmrec"),
    ),
    "scale": make_table(*make_cases(jobs.fit_synthetic, "hybrid", "lattice")),
}
