"""Recording photographs with a tiny network, and the files that were recorded."""

import io
import zipfile

import numpy as np
import pandas as pd
import PIL.Image
import pytest
import torch
import transformers

from probebook import recorded
from probebook.store.tensorfile import EMBEDDINGS
from probebook_app.recording import embeddings
from probebook_app.vision import photographs
from probebook_app.vision.embedded import load_images, load_thumbnails

PIXELS = np.random.RandomState(0).randint(256, size=(3, 32, 32, 3), dtype=np.uint8)
NAMES = ["dog/1.png", "cat/0.png", "dog/0.png"]


@pytest.fixture
def network(tmp_path, monkeypatch):
    """A tiny model in DINOv2's place, and the three sources in the folder data/."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    network = transformers.Dinov2Model(transformers.Dinov2Config(**sizes, image_size=28)).eval()
    model = str(tmp_path / "model")
    network.save_pretrained(model)
    transformers.BitImageProcessor(size={"shortest_edge": 32}, crop_size=28).save_pretrained(model)
    monkeypatch.setattr(photographs, "FILES", dict.fromkeys(photographs.FILES, model))
    monkeypatch.setattr(photographs, "REVISIONS", {model: None})
    monkeypatch.setattr(embeddings, "PHOTOGRAPH_NOISE_IMAGES", 2)
    monkeypatch.setattr(embeddings, "_IMAGES_A_STEP", 2)
    monkeypatch.setenv("PROBEBOOK_CACHE", str(tmp_path / "cache"))

    (tmp_path / "data").mkdir()
    for archive_name in ["imagenet-1000.zip", "cifar-10-test.zip"]:
        with zipfile.ZipFile(tmp_path / "data" / archive_name, "w") as archive:
            for name, pixels in zip(NAMES, PIXELS, strict=True):
                picture = io.BytesIO()
                PIL.Image.fromarray(pixels).save(picture, "png")
                archive.writestr(name, picture.getvalue())
    votes = {"file": NAMES, "label": ["dog", "cat", "dog"], "cat": [1, 50, 20], "dog": [49, 0, 30]}
    pd.DataFrame(votes).to_csv(tmp_path / "data" / "cifar-10h-votes.csv", index=False)
    return network


def pooled(network, pixels, **preparation):
    processor = transformers.BitImageProcessor(**preparation)
    return network(**processor(list(pixels), return_tensors="pt")).pooler_output.detach()


def test_each_row_of_votes_gets_its_own_whole_image(network, run, tmp_path):
    status, _, _ = run("record", "--larger", "cifar", "--data-dir", tmp_path, "--out", tmp_path)
    assert status == 0
    cifar = photographs.load_cifar(tmp_path / photographs.CIFAR)
    expected = pooled(network, PIXELS, size={"shortest_edge": 112}, do_center_crop=False)
    np.testing.assert_allclose(cifar.X, expected, atol=2e-3)
    assert list(cifar.label) == ["dog", "cat", "dog"]
    assert cifar.votes.to_dict("list") == {"cat": [1, 50, 20], "dog": [49, 0, 30]}
    assert "CC BY-NC-SA 4.0" in EMBEDDINGS.header(tmp_path / photographs.CIFAR)["terms"]
    assert run("audit", tmp_path / photographs.CIFAR)[0] == 0


def test_imagenet_is_in_the_order_of_its_names_and_a_second_run_resumes(
    network, run, tmp_path, monkeypatch
):
    expected = pooled(network, PIXELS[[1, 2, 0]], size={"shortest_edge": 32}, crop_size=28)
    for out in (tmp_path / "first", tmp_path / "second"):
        run("record", "--larger", "small--imagenet", "--data-dir", tmp_path, "--out", out)
        _, tensors = EMBEDDINGS.read(out / "dinov2-small--imagenet.safetensors")
        np.testing.assert_allclose(tensors["images"], expected, atol=2e-3)
        assert tensors["noise"].shape == (2, 16)
        monkeypatch.setattr(transformers.Dinov2Model, "forward", None)


def test_a_missing_source_is_named(run, tmp_path):
    status, _, errors = run("record", "--larger", "cifar", "--out", tmp_path)
    assert status != 0
    assert "--data-dir must hold cifar-10-test.zip" in errors


def test_the_recorded_rows_are_those_that_their_labels_name():
    """Shifted rows would put a class's mean nowhere near its own members."""
    cifar = photographs.load_cifar(recorded.larger_folder() / photographs.CIFAR)
    assert (cifar.votes.idxmax(axis=1) == cifar.label).mean() > 0.99
    means = pd.DataFrame(cifar.X).groupby(cifar.label).mean()
    assert (means.index[(cifar.X @ means.to_numpy().T).argmax(1)] == cifar.label).mean() > 0.4
    models = photographs.load_imagenet()
    assert [model.X.shape for model in models] == [(1000, 384), (1000, 2048)]
    for model in models:
        dog = model.concepts["dog"]
        towards_dogs = model.X[model.pool & dog].mean(0) - model.X[model.pool & ~dog].mean(0)
        most_doglike = np.argsort(model.X[model.test] @ towards_dogs)[-59:]
        assert dog[model.test][most_doglike].mean() > 0.8


def test_thumbnails_are_queries_of_their_kind():
    fashion = load_images().fashion
    pixels, X, kinds = load_thumbnails(fashion, ["trouser", "noise"])
    assert kinds == ["trouser"] * 10 + ["noise"] * 10
    np.testing.assert_array_equal(
        X[:10], fashion.X[fashion.test & fashion.concepts["trouser"]][:10]
    )
    assert pixels[:10, :, :4].mean() < 1  # Trousers leave the margin empty.
    assert pixels[10:, :, :4].mean() > 100
