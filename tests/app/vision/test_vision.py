import colorsys

import h5py
import numpy as np
import PIL.Image
import pytest
import torch
import transformers

import probebook as pb
from probebook_app.vision import image_datasets, networks, scenes


def scene(**factors):
    position = [factors.get(name, 0) for name in scenes.FACTORS]
    return scenes.render(
        np.array([np.ravel_multi_index(position, tuple(scenes.FACTORS.values()))])
    )[0]


def test_each_hue_paints_its_own_surface():
    image = scene(floor=1, wall=4, object=7, scale=4, shape=2, orientation=7)
    hues = [colorsys.rgb_to_hsv(*image[pixel] / 255)[0] for pixel in ((62, 3), (24, 3), (36, 32))]
    assert hues == pytest.approx([0.1, 0.4, 0.7], abs=0.01)


def test_every_factor_shows_and_a_larger_solid_covers_more():
    plain = scene()
    assert all((scene(**{name: 1}) != plain).any() for name in scenes.FACTORS)
    for shape in range(4):
        blue = [(scene(object=6, shape=shape, scale=k)[..., 0] == 0).sum() for k in range(8)]
        assert blue == sorted(set(blue))


def test_the_classes_are_even():
    factors = scenes.factors_of(np.arange(scenes.COUNT))
    for name, count in {"M1": 64, "M2": 8, "M3": 8}.items():
        assert list(np.bincount(networks.classes(name, factors))) == [scenes.COUNT // count] * count


def test_a_cnn_learns_colour():
    indices = np.random.default_rng(0).integers(1000, size=800) * 480
    images, labels = scenes.render(indices), networks.classes("M3", scenes.factors_of(indices))
    network = networks.train(images[100:], labels[100:], epochs=6, seed=0)
    embeddings, predicted = networks.run(network, images[:100])
    assert embeddings.shape == (100, 64)
    assert (predicted == labels[:100]).mean() > 0.8


def test_reads_a_file_laid_out_like_3dshapes(tmp_path):
    indices, path = np.array([479_999, 5, 70_001, 6]), tmp_path / "3dshapes.h5"
    with h5py.File(path, "w") as file:
        file["labels"] = scenes.factors_of(np.arange(scenes.COUNT)) / 10 - 3
        images = file.create_dataset(
            "images", (scenes.COUNT, 64, 64, 3), "u1", chunks=(50, 64, 64, 3)
        )
        for index in indices:
            images[index] = scenes.render(index[None])[0]
    np.testing.assert_array_equal(image_datasets.read_shapes(path, indices), scenes.render(indices))
    with h5py.File(path, "a") as file:
        file["labels"][0] = file["labels"][9]
    with pytest.raises(pb.ProbebookError, match="usual order"):
        image_datasets.read_shapes(path, indices)


@pytest.fixture(params=["vit", "resnet"])
def vision_model(request, tmp_path):
    torch.manual_seed(0)
    if request.param == "vit":
        sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
        network = transformers.Dinov2Model(transformers.Dinov2Config(**sizes, image_size=28))
    else:
        sizes = {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1]}
        network = transformers.ResNetModel(transformers.ResNetConfig(**sizes))
    network.save_pretrained(tmp_path)
    (tmp_path / "preprocessor_config.json").write_text(
        '{"image_processor_type": "ViTImageProcessor", "size": {"height": 28, "width": 28}}'
    )
    return tmp_path, network.eval()


def test_extract_gives_the_pooled_output_for_each_kind_of_image(vision_model):
    folder, network = vision_model
    pixels = scenes.render(np.array([1, 99_999, 333_333]))
    PIL.Image.fromarray(pixels[2]).save(folder / "a.png")
    got = pb.extract(folder, [pixels[0], PIL.Image.fromarray(pixels[1]), folder / "a.png"])
    processor = transformers.AutoImageProcessor.from_pretrained(folder)
    for row, image in zip(got, pixels, strict=True):
        expected = network(**processor(image, return_tensors="pt")).pooler_output
        np.testing.assert_allclose(row, expected.detach().flatten(), atol=1e-4)
    for inputs, message in [
        ([pixels[0], pixels[1] / 255], r"inputs\[1\].*uint8"),
        (["a", pixels[0]], "'a' is not a usable image.*No such file"),
    ]:
        with pytest.raises(pb.ProbebookError, match=message):
            pb.extract(folder, inputs)
    with pytest.raises(pb.ProbebookError, match="out of range"):
        pb.extract(folder, pixels, layer=9)
