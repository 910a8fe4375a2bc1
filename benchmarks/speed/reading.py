"""Reading, splitting and encoding, on synthetic files."""

import os
import tempfile
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import torch
import torch.nn.functional as F

from benchmarks.measure import make_cell, run_in_subprocess
from pyg_mmrec import load_data, schema
from pyg_mmrec.datasets.interactions import read_interactions
from pyg_mmrec.io import encoders
from pyg_mmrec.transforms import RandomSplit


def make_random_pairs(rows):
    """Shuffled, with a user for every 10 of them and an item for every 100."""
    random = np.random.default_rng(0)
    item = (random.random(rows) ** 3 * (rows // 100)).astype(int)
    return random.integers(rows // 10, size=rows), item


@contextmanager
def write_ratings(bench, ids):
    rows, random = bench.select_size(10_000_000, 5000), np.random.default_rng(1)
    user, item = make_random_pairs(rows)
    if ids != "integer":  # As long as Amazon's.
        users = [f"A{n:013X}" for n in random.choice(1 << 52, rows // 10, False)]
        items = [f"B{n:09X}" for n in random.choice(1 << 36, rows // 100, False)]
        user, item = pa.array(users).take(user), pa.array(items).take(item)
    table = {
        "user_id": user,
        "item_id": item,
        "rating": random.integers(1, 11, rows) / 2,
        "timestamp": random.integers(10**9, 17 * 10**8, rows),
    }
    options = pyarrow.csv.WriteOptions(
        quoting_style="needed" if ids == "quoted" else "none"
    )
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "ratings.csv")
        pyarrow.csv.write_csv(pa.table(table), path, options)
        yield path, f"{rows:,} rows with {ids} ids"


def measure_csv_read(bench, ids):
    with write_ratings(bench, ids) as (path, title):

        def run_ours():
            return read_interactions(path, {})

        def read_with_pyarrow():
            return pyarrow.csv.read_csv(path)

        def index_with_pyarrow():
            table = read_with_pyarrow()
            return [
                table[f"{side}_id"].dictionary_encode() for side in ("user", "item")
            ]

        def check_results(result, expected):
            for known, index, column in zip(
                result.ids.values(), result.edge_index, expected, strict=True
            ):
                assert known.take(index[:1000].numpy()).to_pylist() == list(
                    map(str, column[:1000].to_pylist())
                )

        name = f"Read and index {title}"
        yield bench.compare_speed(
            name,
            run_ours,
            "pyarrow's read and `dictionary_encode`",
            index_with_pyarrow,
            check_results,
        )
        yield bench.compare_speed(
            name, run_ours, "pyarrow's bare read", read_with_pyarrow, None
        )
        if ids == "text":
            yield bench.compare_speed(
                f"`load_data`, {title}",
                lambda: load_data(path),
                "pyarrow's bare read",
                read_with_pyarrow,
                None,
            )


def load_file(path):
    load_data(path)


def measure_memory(bench, ids):
    if not bench.quick:  # One new process shows that they work.
        with write_ratings(bench, ids) as (path, title):
            peak = make_cell(run_in_subprocess(load_file, path)[1], "MB")
        yield {"Job": f"Loads {title}", "Peak": peak}


def measure_split(bench, rows):
    pairs = np.stack(make_random_pairs(rows))
    data = schema.make_data(torch.from_numpy(pairs), rows // 10, rows // 100)
    frame = pd.DataFrame({"user": pairs[0], "item": pairs[1]})

    def run_peer():
        shuffled = frame.drop_duplicates().sample(frac=1)
        groups = shuffled.groupby("user")["item"]
        index, count = groups.cumcount(), groups.transform("size")
        held_out = (count // 5).clip(lower=2) * (count >= 3)
        label = (index < held_out).astype(int) + (index < held_out // 2)
        return [shuffled[label == part] for part in range(3)]

    def check_results(result, expected):  # They draw different numbers.
        assert [p.size(1) for p in schema.parts(result).values()] == list(
            map(len, expected)
        )

    title = f"`RandomSplit`, {rows:,} pairs"
    yield bench.compare_speed(
        title, lambda: RandomSplit()(data), "pandas", run_peer, check_results
    )


def compare_with_transformers(bench, title, encode, inputs, name, forward):
    """Both sides load the model, and ours starts with an empty cache."""
    if bench.quick or not find_spec("transformers"):  # The models are downloads.
        return {"Operation": title, "Ours": None}
    import transformers

    def run_ours():
        with (
            tempfile.TemporaryDirectory() as cache,
            mock.patch.dict(os.environ, PYG_MMREC_CACHE=cache),
        ):
            return encode(inputs, name, False)

    @torch.inference_mode()
    def run_peer():
        return forward(transformers, transformers.AutoModel.from_pretrained(name))

    return bench.compare_speed(
        title, run_ours, "A loop over transformers' model", run_peer
    )


def measure_text_encoder(bench):
    random, words = np.random.default_rng(0), ["red", "cotton", "shirt", "for", "kids"]
    texts = [" ".join(random.choice(words, n)) for n in random.integers(3, 40, 512)]
    texts.sort(key=len, reverse=True)  # The peer then pads as little as we do.

    def forward(transformers, model):
        tokenizer, out = (
            transformers.AutoTokenizer.from_pretrained(model.name_or_path),
            [],
        )
        for start in range(0, len(texts), 32):
            tokens = tokenizer(
                texts[start : start + 32], padding=True, return_tensors="pt"
            )
            states = model(**tokens).last_hidden_state
            out.append((states * tokens["attention_mask"].unsqueeze(2)).sum(1))
        return F.normalize(torch.cat(out))

    inputs = encoders.encode_text, texts, encoders.TEXT_MODEL, forward
    yield compare_with_transformers(bench, f"Encode {len(texts)} texts", *inputs)


def measure_image_encoder(bench):
    def forward(transformers, model):
        prepare = transformers.AutoImageProcessor.from_pretrained(
            model.name_or_path, backend="pil"
        )
        return model(
            **prepare(list(map(str, paths)), return_tensors="pt")
        ).pooler_output

    with tempfile.TemporaryDirectory() as directory:
        paths = [Path(directory, f"{n}.ppm") for n in range(16)]
        for n, path in enumerate(paths):
            path.write_bytes(
                b"P6 300 400 255\n" + np.random.default_rng(n).bytes(360_000)
            )
        inputs = encoders.encode_images, paths, encoders.IMAGE_MODEL, forward
        yield compare_with_transformers(bench, f"Encode {len(paths)} pictures", *inputs)
