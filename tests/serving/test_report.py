from html.parser import HTMLParser

import pandas as pd
import pytest
from PIL import Image

from pyg_mmrec import Recommender, load_data
from tests.shop import make_shop


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.links += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize("model", ["hybrid", "filter", "lattice", "dcn", "popular"])
def test_the_page_stands_alone_and_keeps_text_as_text(model, tmp_path):
    pairs, items, features = make_shop(40, 50)
    pairs["user"] = "<script>" + pairs["user"]
    data = load_data(pairs, items=items, features=features)
    Image.new("P", (400, 300)).save(tmp_path / "a.png")
    data["item"].pictures = pd.Index(
        [str(tmp_path / n) for n in ("a.png", "gone")] * 25
    )
    recommender = Recommender(model, epochs=2).fit(data, progress=False)
    recommender.report(tmp_path / "report.html")

    page = Page(tmp_path / "report.html")
    assert "script" not in page.tags
    assert "<script>alert(1)</script>" in page.text
    assert "<script>u" not in page.text
    assert "Sample user 4" in page.text
    for part in "test", "popular":
        assert f"{recommender.metrics[part]['recall@20']:.4f}" in page.text
    kinds = [link.partition(";")[0] for link in page.links]
    assert set(kinds) - {"data:image/svg+xml"} == {"data:image/webp"}
    assert kinds.count("data:image/svg+xml") == (
        0 if model in ("popular", "filter") else 2
    )
    assert ("Modality weights" in page.text) == (model not in ("dcn", "popular"))
