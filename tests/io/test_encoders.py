import json
import re
from importlib import import_module

import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file

from pyg_mmrec import Recommender, load_data, schema
from pyg_mmrec.datasets import read_items
from pyg_mmrec.errors import InputError
from pyg_mmrec.io import encoders
from tests.shop import make_shop

sentence_transformers = pytest.importorskip("sentence_transformers")
transformers = pytest.importorskip("transformers")
Image = pytest.importorskip("PIL.Image")
_hub = import_module("pyg_mmrec.io._hub")  # Needs the three above.
_images = import_module("pyg_mmrec.io._images")

TINY = {
    "hidden_size": 8,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 8,
}
PAIRS = pd.DataFrame({"user": 0, "item": [1, 2, 3]})


@pytest.fixture(autouse=True)
def _isolate_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PYG_MMREC_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def encoded(monkeypatch):
    """The inputs that reach a model."""
    seen, call = [], _hub._Encoder.__call__
    monkeypatch.setattr(
        _hub._Encoder, "__call__", lambda self, x: seen.extend(x) or call(self, x)
    )
    return seen


def save_tiny_bert(directory, **files):
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"abcd"]
    vocab = {word: index for index, word in enumerate(words)}
    transformers.BertTokenizer(vocab=vocab).save_pretrained(directory)
    config = transformers.BertConfig(vocab_size=len(words), **TINY)
    transformers.BertModel(config).save_pretrained(directory)
    for name, content in files.items():
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).write_text(json.dumps(content))
    return str(directory)


def compute_hidden_states(model, text, length=512):
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    tokens = tokenizer(text, truncation=True, max_length=length, return_tensors="pt")
    return transformers.AutoModel.from_pretrained(model)(**tokens)[0][0].detach()


def make_noise_image(seed):
    pixels = np.random.default_rng(seed).integers(256, size=(24, 16, 3), dtype="uint8")
    return Image.fromarray(pixels)


def require_hub_model(name):
    try:
        transformers.AutoConfig.from_pretrained(name)
    except OSError:
        pytest.skip(f"needs {name}")
    return name


def test_columns_and_lists_are_joined(tmp_path, encoded):
    model, tags = save_tiny_bert(tmp_path / "m"), [["b", "c"], [], None]
    items = pd.DataFrame({"id": [1, 2, 3], "title": ["a", "d", None], "tags": tags})
    data = load_data(PAIRS, items=items, text=["Title", "tags"], text_model=model)
    assert encoded == ["a b c", "d"]
    expected = [compute_hidden_states(model, text).mean(0) for text in encoded] + [
        torch.zeros(8)
    ]
    torch.testing.assert_close(data["item"].text_feat, torch.stack(expected))
    assert data.encoders == {"text": {"model": model, "columns": ["Title", "tags"]}}
    assert data.summary[-1].startswith("text: 2 of 3 items (66.7%)")


def test_the_cache_is_keyed_by_content_and_model(tmp_path, encoded):
    model = save_tiny_bert(tmp_path / "m")
    first = encoders.encode_text(["a", "b", "a"], model, False)
    second = encoders.encode_text(["c", "b"], model, False)
    assert encoded == ["a", "b", "c"]
    assert torch.equal(first[1], second[1])
    save_tiny_bert(tmp_path / "m")  # Other weights under the same name.
    assert not torch.allclose(encoders.encode_text(["b"], model, False)[0], first[1])


def save_sentence_model(directory, pooling="mean", has_dense=False, **options):
    base = sentence_transformers.SentenceTransformer(
        save_tiny_bert(directory), **options
    )
    base[1].pooling_mode, base.max_seq_length = pooling, 6
    if has_dense:
        modules = import_module("sentence_transformers.base.modules")
        base.append(modules.Dense(8, 3))
    base.save(str(directory), create_model_card=False)
    return str(directory)


PROMPT = {"prompts": {"passage": "d d "}, "default_prompt_name": "passage"}


@pytest.mark.parametrize(
    "options",
    [
        PROMPT,
        {"truncate_dim": 5},
        {"pooling": "cls"},
        {"pooling": "max"},
        {"has_dense": True},
    ],
)
def test_text_vectors_are_those_of_sentence_transformers(tmp_path, options):
    model, texts = save_sentence_model(tmp_path / "m", **options), ["a", "a b c d " * 3]
    expected = sentence_transformers.SentenceTransformer(model).encode(texts)
    x = encoders.encode_text(texts, model, False)
    np.testing.assert_allclose(x, expected, atol=1e-6)
    assert x.size(1) == options.get("truncate_dim", 3 if "has_dense" in options else 8)


def test_new_items_of_a_format_2_run_get_its_encoding(tmp_path):
    """Such a run holds vectors without the model's prompt and truncation."""
    model = save_sentence_model(tmp_path / "m", truncate_dim=5, **PROMPT)
    pairs, items, _ = make_shop(30, 40)
    items["text"] = [f"{'abcd'[n % 4]} {'abcd'[n % 3]}" for n in range(40)]
    x = encoders.encode_text(items["text"].tolist(), f"{model}#v1", False)
    torch.testing.assert_close(x[1], compute_hidden_states(model, "b b").mean(0))
    data = load_data(pairs, items=items, text="text", text_model=f"{model}#v1")
    Recommender("filter").fit(data, progress=False, out=tmp_path / "run")
    path = tmp_path / "run" / "run.json"
    manifest = json.loads(path.read_text().replace("#v1", "")) | {"format": 2}
    path.write_text(json.dumps(manifest))

    Recommender.load(tmp_path / "run").save(tmp_path / "copy")
    for name in "run", "copy":
        added = Recommender.load(tmp_path / name).add_items(
            pd.DataFrame({"item": ["new"], "text": ["b b"]})
        )
        content = added._run.arrays["content.text"]
        np.testing.assert_allclose(content[-1], content[1], atol=1e-3)


def test_a_model_with_its_own_code_is_refused(tmp_path):
    config = {"auto_map": {"AutoConfig": "a.B"}, "model_type": "own"}
    model = save_tiny_bert(tmp_path / "m", **{"config.json": config})
    with pytest.raises(InputError, match=r"as the text model: .*custom code"):
        encoders.encode_text(["a"], model, False)


def test_a_model_with_missing_weights_is_refused(tmp_path):
    model, path = save_tiny_bert(tmp_path / "m"), tmp_path / "m" / "model.safetensors"
    save_file(
        {k: v.clone() for k, v in load_file(path).items() if "key" not in k}, path
    )
    with pytest.raises(InputError, match=r"no weights for \S+key"):
        encoders.encode_text(["a"], model, False)


def test_a_cache_directory_that_cannot_be_created_is_skipped(tmp_path):
    model = save_tiny_bert(tmp_path / "m")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYG_MMREC_CACHE", str(tmp_path / "m" / "config.json" / "cache"))
        x = encoders.encode_text(["a"], model, False)
    torch.testing.assert_close(x[0], compute_hidden_states(model, "a").mean(0))


def save_image_model(directory, model):
    model.eval().save_pretrained(directory)
    processor = transformers.ViTImageProcessorPil(size={"height": 32, "width": 32})
    processor.save_pretrained(directory)
    return processor(make_noise_image(0), return_tensors="pt")


VISION = {"image_size": 32, "patch_size": 8, **TINY}
CLIP = {"vision_config": VISION, "text_config": TINY, "projection_dim": 5}
SEGFORMER = {"hidden_sizes": [8] * 4, "depths": [1] * 4, "num_attention_heads": [1] * 4}
SEGFORMER |= {"strides": [2, 2, 2, 1], "sr_ratios": [1] * 4}


def embed_without_masking(model, pixels):
    model.config.mask_ratio = 0.0
    return model(**pixels).last_hidden_state[:, 0]


@pytest.mark.parametrize(
    ("name", "options", "suffix", "embed"),
    [
        ("Segformer", SEGFORMER, "", lambda m, x: m(**x)[0].mean((2, 3))),
        ("ViTMAE", VISION, "", embed_without_masking),
        ("IJepa", VISION, "", lambda m, x: m(**x)[0].mean(1)),  # It has no class token.
        ("CLIP", CLIP, "", lambda m, x: m.visual_projection(m.vision_model(**x)[1])),
        ("CLIP", CLIP, "#v1", lambda m, x: m.vision_model(**x)[1]),
    ],
)
def test_image_models_give_one_repeatable_vector(
    tmp_path, monkeypatch, name, options, suffix, embed
):
    config = getattr(transformers, f"{name}Config")(**options)
    model = transformers.AutoModel.from_config(config)
    pixels = save_image_model(tmp_path / "m", model)
    make_noise_image(0).save(path := tmp_path / "1.png")
    vectors = []
    for cache in "ab":
        monkeypatch.setenv("PYG_MMREC_CACHE", str(tmp_path / cache))
        vectors.append(encoders.encode_images([path], f"{tmp_path}/m{suffix}", False))
    assert torch.equal(*vectors)
    torch.testing.assert_close(vectors[0], embed(model, pixels).detach())


@pytest.fixture
def vit(tmp_path):
    model = transformers.ViTModel(transformers.ViTConfig(**VISION))
    save_image_model(tmp_path / "vit", model)
    return str(tmp_path / "vit")


def test_an_image_model_with_random_output_is_refused(tmp_path, monkeypatch, vit):
    monkeypatch.setattr(torch.nn.Tanh, "forward", lambda _, x: torch.randn_like(x))
    make_noise_image(0).save(path := tmp_path / "1.png")
    with pytest.raises(InputError, match="its output is random"):
        encoders.encode_images([path], vit, False)


GREY = np.arange(240, dtype=np.uint8).reshape(12, 20) + 8


@pytest.mark.parametrize(
    ("pixels", "suffix"),
    [
        (GREY.astype(np.uint16) * 257, ".png"),
        (GREY.astype(np.uint16) << 8, ".png"),
        (GREY.astype(np.uint16), ".png"),
        (GREY.astype(np.uint16) * 257, ".tif"),
        ((GREY.astype(np.uint16) * 257).astype(">u2"), ".tif"),
        (GREY.astype(np.int32) * 257, ".tif"),
        (GREY.astype(np.int32) << 23, ".tif"),
        (GREY.astype(np.float32), ".tif"),
        (GREY.astype(np.float32) / 255, ".tif"),
    ],
)
def test_high_depth_images_equal_their_8_bit_version(tmp_path, vit, pixels, suffix):
    Image.fromarray(pixels).save(deep := tmp_path / f"deep{suffix}")
    Image.fromarray(GREY).save(plain := tmp_path / "plain.png")
    assert np.array_equal(np.asarray(_images.read_image(deep))[..., 0], GREY)
    torch.testing.assert_close(*encoders.encode_images([deep, plain], vit, False))


@pytest.mark.parametrize("mode", ["P", "L", "LA", "RGBA", "I;16", "F"])
def test_transparent_pixels_are_white(tmp_path, mode):
    is_transparent = GREY == 8
    image, options = Image.fromarray(GREY), {"transparency": 8}
    if mode == "I;16":
        image, options = Image.fromarray(GREY * np.uint16(257)), {"transparency": 2056}
    elif mode == "F":
        image = Image.fromarray(np.where(is_transparent, np.nan, GREY / 255))
    image = image.convert(mode)
    if "A" in mode:
        image.putalpha(Image.fromarray(~is_transparent))
        options = {}
    image.save(path := tmp_path / ("1.tif" if mode == "F" else "1.png"), **options)
    expected = np.where(is_transparent, 255, GREY)
    assert np.array_equal(np.asarray(_images.read_image(path))[..., 0], expected)


def test_vectors_of_an_older_cache_version_are_not_reused(tmp_path, encoded, vit):
    make_noise_image(0).save(path := tmp_path / "1.png")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_hub, "_CACHE_VERSION", 1)
        encoders.encode_images([path], vit, False)
    encoders.encode_images([path], vit, False)
    assert len(encoded) == 2


def test_encoders_run_on_the_given_device(tmp_path, vit):
    make_noise_image(0).save(path := tmp_path / "1.png")
    calls = [
        (encoders.encode_text, ["a"], save_tiny_bert(tmp_path / "m")),
        (encoders.encode_images, [path], vit),
    ]
    for encode, inputs, model in calls:
        with pytest.raises(InputError, match="'cuda:99' is not available"):
            encode(inputs, model, False, "cuda:99")
        assert encode(inputs, model, False, "cpu").shape == (1, 8)


def test_images_are_encoded_and_reported(tmp_path, encoded):
    config = transformers.ViTConfig(image_size=16, patch_size=8, **TINY)
    vit = transformers.ViTModel(config, add_pooling_layer=False).eval()
    vit.save_pretrained(model := tmp_path / "m")
    processor = transformers.ViTImageProcessorPil(size={"height": 16, "width": 16})
    processor.save_pretrained(model)

    (directory := tmp_path / "pictures").mkdir()
    make_noise_image(0).save(directory / "1.PNG")
    (exif := Image.Exif())[274] = 3  # Upside down.
    make_noise_image(0).rotate(180).save(directory / "2.png", exif=exif)
    (directory / "3.jpg").write_bytes((directory / "2.png").read_bytes()[:200])
    make_noise_image(1).save(directory / "4.png")
    data = load_data(PAIRS, images=directory, image_model=model)

    x = vit(**processor(make_noise_image(0), return_tensors="pt"))[0][0, 0].detach()
    torch.testing.assert_close(data["item"].image_feat, torch.stack([x, x, 0 * x]))
    paths = [str(directory / "1.PNG"), str(directory / "2.png"), ""]
    assert schema.pictures(data).tolist() == paths
    assert data.summary[-2:] == [
        "  left out 1 unknown id",
        "  1 unreadable image, taken as missing ('3.jpg')",
    ]

    make_noise_image(1).save(directory / "1.PNG")
    items = read_items(images=directory, image_model=model)
    assert (items.ids.tolist(), len(encoded)) == (["1", "2", "3", "4"], 3)
    assert torch.equal(*items.x_dict["image"][[0, 3]])
    with pytest.raises(InputError, match=r"it has '1', '2'.* the items are '11'"):
        load_data(PAIRS + 10, images=directory)


def test_the_default_text_model():
    model, texts = (
        require_hub_model(encoders.TEXT_MODEL),
        ["A red shoe", "many words " * 200],
    )
    # Its model card: mean pooling, unit length, and at most 256 tokens.
    expected = torch.stack(
        [compute_hidden_states(model, text, 256).mean(0) for text in texts]
    )
    x = encoders.encode_text(texts, model, False)
    torch.testing.assert_close(x, F.normalize(expected))


def test_a_hub_model_is_recorded_with_its_commit():
    model, items = (
        require_hub_model(encoders.TEXT_MODEL),
        pd.DataFrame({"id": [1], "t": ["a"]}),
    )
    first = read_items(items, text="t")
    pinned = first.encoders["text"]["model"]
    assert re.fullmatch(rf"{model}@[0-9a-f]{{40}}", pinned)
    again = read_items(items, text="t", text_model=pinned)
    assert again.encoders == first.encoders
    with pytest.raises(InputError, match="as the text model"):
        read_items(items, text="t", text_model=f"{model}@{'0' * 40}")


def test_the_default_image_model(tmp_path):
    model = require_hub_model(encoders.IMAGE_MODEL)
    make_noise_image(0).save(path := tmp_path / "1.png")
    processor = transformers.AutoImageProcessor.from_pretrained(model, backend="pil")
    with torch.no_grad():
        pixels = processor(make_noise_image(0), return_tensors="pt")
        expected = transformers.AutoModel.from_pretrained(model)(**pixels)[0][:, 0]
    torch.testing.assert_close(encoders.encode_images([path], model, False), expected)
