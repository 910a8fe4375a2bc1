"""The speed tables. A case is a function that yields rows, with any arguments."""

from benchmarks.speed import (
    convolution,
    layers,
    pmgt,
    process,
    reading,
    search,
    serving,
    training,
)


def make_table(*cases):
    """--quick runs only the first case of each function."""
    cases = [case if isinstance(case, tuple) else (case,) for case in cases]

    def generate_rows(bench):
        first = {}
        for case in cases:
            first.setdefault(case[0], case)
        parts = {
            (function.__name__, *arguments): function
            for function, *arguments in bench.select_size(cases, first.values())
        }
        for part in bench.select_parts(parts):
            yield from parts[part](bench, *part[1:])

    return generate_rows


def make_cases(function, *arguments):
    """One case for each argument, or for each tuple of them."""
    return [(function, *(a if isinstance(a, tuple) else [a])) for a in arguments]


TABLES = {
    "headline": make_table(
        convolution.time_formats,
        *make_cases(training.time_epoch, "LightGCN", "LATTICE"),
        search.features_knn,
        *make_cases(search.evaluation, 20),
    ),
    "memory": make_table(
        training.measure_memory, *make_cases(reading.measure_memory, "text")
    ),
    "extensions": make_table(
        convolution.time_sparse_tensor,
        *make_cases(pmgt.time_loading, "weighted", "unweighted"),
        *make_cases(
            pmgt.time_random_loading, (1000, "flat", 32), (200_000, "hubs", 1024)
        ),
    ),
    "pmgt": make_table(pmgt.time_growth, pmgt.time_pretraining),
    "serving": make_table(
        *make_cases(serving.all_users, 10, 200),
        serving.one_user,
        serving.similar_items,
        serving.hybrid,
    ),
    "reading": make_table(
        *make_cases(reading.measure_csv_read, "integer", "text", "quoted"),
        *make_cases(reading.measure_split, 10_000, 2_000_000),
        reading.measure_text_encoder,
        reading.measure_image_encoder,
    ),
    "layers": make_table(
        *make_cases(convolution.time_small_graph, "edge_index", "EdgeIndex", "CSR"),
        *make_cases(
            convolution.time_large_graph,
            ("flat", 16),
            ("flat", 50),
            ("hubs", 100),
            ("hubs", 512),
        ),
        convolution.time_learned_weights,
        *make_cases(convolution.time_ngcf_conv, 500, 30_000),
        *make_cases(convolution.time_graph_filter, 1, 64),
        *make_cases(
            layers.time_lattice_conv, (200, 1), (200, 4), (400, 4), (3000, 1), (3000, 4)
        ),
        *make_cases(layers.time_lattice_conv, (200, 4, "cached"), (3000, 4, "cached")),
        *make_cases(layers.time_modality_attention, (64, 1), (4096, 1), (4096, 4)),
        *make_cases(
            layers.time_context_encoder,
            (8, 11, 16),
            (256, 11, 100),
            (128, 6, 512),
            (64, 48, 128),
            (16, 200, 128),
        ),
        *make_cases(layers.time_bpr_loss, (64, 16), (8192, 512)),
    ),
    "search": make_table(
        *make_cases(
            search.knn,
            (300, 64, 10),
            (10_000, 16, 5),
            (10_000, 16, 200),
            (8000, 100, 50),
            (5000, 512, 200),
        ),
        *make_cases(search.evaluation, 5, 200),
        *make_cases(search.head_ranking, "ncf", "dcn"),
        *make_cases(search.co_interactions, "flat", "hubs"),
    ),
    "steps": make_table(
        *make_cases(
            training.time_step,
            ("ngcf", "baby", 64),
            ("ngcf", "tiny", 16),
            ("mf", "baby", 64),
            ("mf", "tiny", 16),
        ),
        *make_cases(
            training.time_step,
            ("lightgcn", "tiny", 16),
            ("lightgcn", "baby", 50),
            ("lightgcn", "baby", 256),
        ),
        *make_cases(training.time_step, ("ncf", "baby", 128), ("dcn", "baby", 128)),
    ),
    "start": make_table(
        *make_cases(process.time_start, *process.COMMANDS),
        process.time_imports,
        process.time_first_layer_call,
        process.time_first_training,
    ),
}
