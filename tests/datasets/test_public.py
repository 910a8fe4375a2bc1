import gzip
import io
import json
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from pyg_mmrec import schema
from pyg_mmrec.datasets import AmazonReviews, MovieLens
from pyg_mmrec.datasets.published_counts import MOVIELENS_COUNTS
from pyg_mmrec.errors import InputError

RATINGS = [(1, item, item, 900_000_000 - item) for item in range(1, 5)]
MOVIES = [(1, "Amélie"), (2, '"Two'), (3, "A: B"), (4, "Four"), (5, "Unrated")]


def format_lines(rows, separator=",", header=""):
    return header + "".join(separator.join(map(str, row)) + "\n" for row in rows)


def compress_records(keys, rows, serialize=json.dumps):
    text = "".join(serialize(dict(zip(keys, row, strict=True))) + "\n" for row in rows)
    return gzip.compress(text.encode())


def make_archive(**files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as file:
        for name, content in files.items():
            file.writestr("ml/" + name.replace("_", "."), content)
    return buffer.getvalue()


REVIEWS = compress_records(["reviewerID", "asin", "overall", "unixReviewTime"], RATINGS)
FILES = {
    "/ml-100k.zip": make_archive(
        u_data=format_lines(RATINGS, "\t"),
        u_item=format_lines([(*m, "", "", "", *[0] * 19) for m in MOVIES], "|").encode(
            "l1"
        ),
    ),
    "/ml-1m.zip": make_archive(
        ratings_dat=format_lines(RATINGS, "::"),
        movies_dat=format_lines([(*m, "A|B") for m in MOVIES], "::").encode("latin-1"),
    ),
    "/ml-10m.zip": make_archive(
        ratings_dat=format_lines(RATINGS, "::"),
        movies_dat=format_lines([(*m, "A|B") for m in MOVIES], "::"),
    ),
    "/ml-32m.zip": make_archive(
        ratings_csv=format_lines(RATINGS, header="userId,movieId,rating,timestamp\n"),
        movies_csv=format_lines(MOVIES, header="movieId,title\n").replace(
            '"Two', '"""Two"'
        ),
    ),
    "/amazon/categoryFiles/reviews_Baby_5.json.gz": REVIEWS,
    "/amazon/categoryFiles/meta_Baby.json.gz": compress_records(
        ["asin", "title"], MOVIES, repr
    ),
    "/amazon_v2/categoryFilesSmall/Baby_5.json.gz": REVIEWS,
    "/amazon_v2/metaFiles2/meta_Baby.json.gz": compress_records(
        ["asin", "title"], MOVIES * 2
    ),
    "/amazon_2023/benchmark/5core/rating_only/Baby.csv.gz": gzip.compress(
        format_lines(RATINGS, header="user_id,parent_asin,rating,timestamp\n").encode()
    ),
    "/amazon_2023/raw/meta_categories/meta_Baby.jsonl.gz": compress_records(
        ["parent_asin", "title"], MOVIES
    ),
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        if self.path not in FILES:
            return self.send_error(404)
        self.send_response(200)
        self.send_header("Content-Length", str(len(FILES[self.path])))
        self.end_headers()
        self.wfile.write(FILES[self.path][: self.server.cut])

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def server(monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.cut = [], None
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        for dataset in AmazonReviews, MovieLens:
            monkeypatch.setattr(
                dataset, "url", f"http://127.0.0.1:{server.server_port}"
            )
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("dataset", "args", "num_items"),
    [(MovieLens, [name], 5) for name in ("100k", "1m", "10m", "32m")]
    + [(AmazonReviews, ["Baby", year], 4) for year in (2014, 2018, 2023)],
)
def test_download_process_and_cache(tmp_path, server, dataset, args, num_items):
    (data,) = dataset(tmp_path, *args, split="time")
    assert schema.titles(data).tolist() == [title for _, title in MOVIES[:num_items]]
    assert [p[1].tolist() for p in schema.parts(data).values()] == [[2, 3], [1], [0]]

    server.requests.clear()
    for raw in tmp_path.glob("*/raw/*"):
        raw.write_text("not read again")
    again = dataset(tmp_path, *args, transform=schema.sizes, min_rating=2, core=1)
    assert (again[0], server.requests) == ((1, 3), [])
    with pytest.raises(InputError, match="raw"):
        dataset(tmp_path, *args, force_reload=True)


def test_files_on_disk_need_no_download(tmp_path, server, monkeypatch):
    monkeypatch.setitem(MOVIELENS_COUNTS, "1m", len(RATINGS))
    (tmp_path / "ml-1m.zip").write_bytes(FILES["/ml-1m.zip"])
    assert schema.sizes(MovieLens(tmp_path / "a", "1m", raw_dir=tmp_path)[0]) == (1, 5)
    (tmp_path / "ml-1m.zip").unlink()
    assert schema.sizes(MovieLens(tmp_path / "b", "1m", raw_dir=tmp_path)[0]) == (1, 5)
    assert server.requests == []


@pytest.mark.parametrize(
    ("year", "cause"),
    [(2014, "fewer than 5 reviews"), (2018, "1,187 rows, but .* has 2,375")],
)
def test_half_of_an_amazon_file_is_refused(tmp_path, year, cause):
    name = "Magazine_Subscriptions"
    reviews = [(user, item, 5, 0) for item in range(5) for user in range(475)]
    products = [(item, "title") for item in range(5)]
    reviews_path = tmp_path / f"{'reviews_' * (year == 2014)}{name}_5.json.gz"

    def load(reviews, products):
        keys = ["reviewerID", "asin", "overall", "unixReviewTime"]
        reviews_path.write_bytes(compress_records(keys, reviews))
        metadata = compress_records(["asin", "title"], products)
        (tmp_path / f"meta_{name}.json.gz").write_bytes(metadata)
        return AmazonReviews(tmp_path / "root", name, year, raw_dir=tmp_path)[0]

    with pytest.raises(InputError, match=f"{reviews_path.name}: .*{cause}"):
        load(reviews[: len(reviews) // 2], products)
    data = load(reviews, products[:3])  # No publisher states the catalogue's coverage.
    assert schema.sizes(data) == (475, 5)
    assert "  matched 3 of the 5 items in the interactions" in data.summary
    metadata_path = tmp_path / f"meta_{name}.json.gz"
    metadata_path.write_bytes(metadata_path.read_bytes()[:-12])
    with pytest.raises(InputError, match=r"meta_.*ended before"):
        AmazonReviews(tmp_path / "other", name, year, raw_dir=tmp_path)


@pytest.mark.parametrize(("name", "count"), [("32m", 3), ("32m", 5), ("latest", 5)])
def test_movielens_files_with_another_row_count_are_refused(
    tmp_path, monkeypatch, name, count
):
    (tmp_path / f"ml-{name}.zip").write_bytes(FILES["/ml-32m.zip"])
    monkeypatch.setitem(MOVIELENS_COUNTS, name, count)
    with pytest.raises(InputError, match=f"ratings.csv: it has 4 rows, .* has {count}"):
        MovieLens(tmp_path / "root", name, raw_dir=tmp_path)


def test_a_broken_download_leaves_no_file(tmp_path, server):
    server.cut = 20
    with pytest.raises(InputError, match="is incomplete"):
        AmazonReviews(tmp_path, "Baby")
    assert not list(tmp_path.glob("*/raw/*"))
    server.cut = None
    assert schema.sizes(AmazonReviews(tmp_path, "Baby", core=None)[0]) == (1, 5)


def test_unknown_names(tmp_path):
    with pytest.raises(InputError, match=r"reviews_Babies_5\.json\.gz: .*404"):
        AmazonReviews(tmp_path, "Babies")
    with pytest.raises(InputError, match="unknown name '2m'"):
        MovieLens(tmp_path, "2m")
