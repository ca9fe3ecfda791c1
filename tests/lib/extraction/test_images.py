"""Images as paths, vision models that are already loaded, and files as people save them."""

import numpy as np
import PIL.Image
import pytest
import torch
import transformers

import probebook as pb
from probebook.extraction.image_files import open_image
from probebook.extraction.model import Model

PIXELS = np.random.RandomState(0).randint(256, size=(3, 20, 30, 3)).astype(np.uint8)
SMALL = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
SMALL |= {"intermediate_size": 16, "image_size": 16, "patch_size": 8}


@pytest.fixture
def processor(tmp_path):
    (tmp_path / "preprocessor_config.json").write_text(
        '{"image_processor_type": "ViTImageProcessor", "size": {"height": 16, "width": 16}}'
    )
    return transformers.AutoImageProcessor.from_pretrained(tmp_path)


@pytest.fixture
def classifier():
    config = transformers.ViTConfig(**SMALL, hidden_dropout_prob=0.5)
    return transformers.ViTForImageClassification(config)


def test_a_vision_model_reads_a_string_as_a_path(classifier, processor, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    classifier.save_pretrained(tmp_path)
    PIL.Image.fromarray(PIXELS[0]).save("cat.png")
    output = classifier.eval().vit(**processor(list(PIXELS[:2]), return_tensors="pt"))
    expected = output.last_hidden_state[:, 0].detach()
    for model, given in [(tmp_path, {}), (classifier, {"processor": processor})]:
        np.testing.assert_allclose(pb.extract(model, ["cat.png"], **given), expected[:1], atol=1e-5)
        mixed = pb.extract(model, ["cat.png", PIXELS[1]], **given)
        np.testing.assert_allclose(mixed, expected, atol=1e-5)
    with pytest.raises(pb.ProbebookError, match="reads only images"):
        Model(tmp_path)


def test_a_loaded_model_runs_without_dropout_or_tf32_and_is_left_as_it_was(classifier, processor):
    def note(*_):
        precisions.append(torch.backends.cudnn.conv.fp32_precision)

    precisions = []
    classifier.vit.register_forward_hook(note)
    classifier.train().classifier.eval()
    modes = [module.training for module in classifier.modules()]
    first, second = (pb.extract(classifier, PIXELS, processor=processor) for _ in range(2))
    note()
    np.testing.assert_array_equal(first, second)
    assert [module.training for module in classifier.modules()] == modes
    assert precisions == ["ieee", "ieee", "tf32"]
    assert torch.backends.cudnn.allow_tf32


def test_a_classifier_on_a_vision_tower_gives_the_towers_state(processor):
    config = transformers.SiglipConfig(vision_config=SMALL, text_config={"hidden_size": 16})
    network = transformers.SiglipForImageClassification(config).eval()
    expected = network.vision_model(**processor(list(PIXELS), return_tensors="pt")).pooler_output
    found = pb.extract(network, PIXELS, processor=processor)
    np.testing.assert_allclose(found, expected.detach(), atol=1e-5)


def test_what_is_missing_or_out_of_place_is_named(classifier, processor, tiny):
    for model, inputs, given, message in [
        (classifier, PIXELS, {}, "needs its processor"),
        (classifier, ["cat.png"], {}, "needs its processor"),
        (classifier, PIXELS, {"processor": processor, "dtype": "float16"}, "leave out dtype"),
        ("a name", PIXELS, {"processor": processor}, "processor is for a loaded model"),
        (tiny("gpt2"), ["a cat", PIXELS[0]], {}, "or else of images"),
    ]:
        with pytest.raises(pb.ProbebookError, match=message):
            pb.extract(model, inputs, **given)


def test_a_file_opens_as_a_viewer_shows_it(tmp_path):
    def reopened(image, name="a.png", **options):
        image.save(tmp_path / name, **options)
        return np.asarray(open_image(tmp_path / name))

    colour, grey = PIXELS[0], PIXELS[0, ..., 0]
    for name in ("a.png", "a.tif"):
        deep = PIL.Image.fromarray(grey.astype(np.uint16) * 257)
        np.testing.assert_array_equal(reopened(deep, name), np.dstack([grey] * 3))

    exif = PIL.Image.Exif()
    exif[PIL.Image.ExifTags.Base.Orientation] = 6  # Turn it clockwise to view it.
    on_its_side = PIL.Image.fromarray(np.rot90(colour))
    np.testing.assert_array_equal(reopened(on_its_side, exif=exif), colour)

    # A drawing in black ink on nothing: all that shows is in the alpha channel.
    ink = np.dstack([np.zeros_like(colour), grey])
    np.testing.assert_array_equal(reopened(PIL.Image.fromarray(ink))[..., 1], 255 - grey)
    assert (reopened(PIL.Image.new("P", (4, 4)), "a.gif", transparency=0) == 255).all()


@pytest.mark.parametrize("length", [0, 20, 900])
def test_a_damaged_file_is_named(tmp_path, length):
    path = tmp_path / "cut.png"
    PIL.Image.fromarray(PIXELS[0]).save(path)
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(pb.ProbebookError, match=r"cut\.png' is not a usable image"):
        open_image(path)
