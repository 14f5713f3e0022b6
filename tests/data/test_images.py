import io

import datasets
import numpy as np
import pyarrow.parquet
import pytest
from PIL import Image

from fktke_flwr import limits
from fktke_flwr.data.checks import check_tables
from fktke_flwr.data.examples import Examples, read_examples, write_examples
from fktke_flwr.data.images import decode, encode, pixels
from fktke_flwr.data.inputs import check_images
from fktke_flwr.errors import FktkeError
from fktke_flwr.settings import Settings
from tests import support
from tests.support import LABELS

IMAGES, NAMES = support.pictures(LABELS, 2)
NUMBERS = np.array([[LABELS.index(name)] for name in NAMES], np.uint8)


def as_parquet(path, **columns):
    pyarrow.parquet.write_table(pyarrow.table(columns), path)
    return path


def test_a_data_sets_parquet_file_gives_its_images_and_class_names(tmp_path):
    features = {"img": datasets.Image(), "Label": datasets.ClassLabel(names=LABELS)}
    columns = {"img": list(map(Image.fromarray, IMAGES)), "Label": NUMBERS[:, 0]}
    datasets.Dataset.from_dict(columns, datasets.Features(features)).to_parquet(
        tmp_path / "t.parquet"
    )
    examples = read_examples(tmp_path / "t.parquet")
    assert examples.labels == NAMES
    np.testing.assert_array_equal(pixels(examples.images, 12), IMAGES)


def test_a_data_set_with_an_image_column_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    (tmp_path / "set").mkdir()
    Image.fromarray(IMAGES[0]).save(tmp_path / "set" / "a.png")
    (tmp_path / "set" / "metadata.csv").write_text("file_name,label\na.png,eye\n")
    examples = read_examples(str(tmp_path / "set"))
    assert examples.labels == ["eye"]
    np.testing.assert_array_equal(pixels(examples.images, 12), IMAGES[:1])


def test_no_word_in_a_files_or_classs_name_hides_an_image(tmp_path):
    names = ["bus/night_train.PNG", "bus/1.png", "test_tube/2.png", "train/3.png", "bus/.4.png"]
    for name in [*names, "../parts/train/a/5.png", "../parts/test/b/6.png"]:
        (tmp_path / "photos" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "photos" / name).write_bytes(encode(IMAGES[0]))
    assert read_examples(tmp_path / "photos").labels == ["bus", "bus", "test_tube", "train"]
    assert read_examples(tmp_path / "parts").labels == ["a"]
    assert read_examples(f"{tmp_path / 'parts'}@test").labels == ["b"]
    with pytest.raises(FktkeError, match=r"1\.png has no label"):
        read_examples(tmp_path / "photos" / "bus")


@pytest.mark.parametrize("images", [IMAGES, IMAGES[..., 0], IMAGES[..., :1]])
def test_medmnists_layout_is_read_part_by_part_in_colour_or_grey(tmp_path, images):
    parts = {"train": slice(4), "val": slice(4, 5), "test": slice(5, None)}
    arrays = {f"{part}_images": images[rows] for part, rows in parts.items()}
    arrays |= {f"{part}_labels": NUMBERS[rows] for part, rows in parts.items()}
    np.savez_compressed(path := tmp_path / "blood.npz", **arrays)
    assert read_examples(path).labels == ["0", "1", "2", "3"]
    assert read_examples(path, part="test").labels == ["1", "2", "3"]
    read = pixels(read_examples(f"{path}@val", part="test").images, 12)
    np.testing.assert_array_equal(read[..., 0], IMAGES[4:5, ..., 0])


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"x": IMAGES}, "no array named train_images; found x"),
        ({"images": IMAGES}, "no array named labels"),
        ({"images": IMAGES / 255, "labels": NUMBERS}, "must be uint8"),
        ({"images": np.zeros((8, 28, 28, 28), np.uint8), "labels": NUMBERS}, r"\[8, 28, 28, 28\]"),
        ({"images": IMAGES, "labels": np.zeros((8, 14))}, "one label each"),
        ({"images": IMAGES, "labels": np.array([print] * 8)}, "allow_pickle"),
        ({"images": IMAGES[:0], "labels": NUMBERS[:0]}, "no rows"),
    ],
)
def test_a_faulty_array_file_is_refused_with_its_cause(tmp_path, arrays, cause):
    np.savez(tmp_path / "t.npz", **arrays)
    with pytest.raises(FktkeError, match=f"t.npz: .*{cause}"):
        read_examples(tmp_path / "t.npz")


def test_a_text_column_goes_before_images_unless_they_are_named(tmp_path):
    path = as_parquet(tmp_path / "t.parquet", text=["a"], scan=[encode(IMAGES[0])], label=["x"])
    assert (read_examples(path).noun, read_examples(path, "Scan").noun) == ("text", "image")
    path = as_parquet(tmp_path / "t.parquet", left=[b"1"], right=[b"2"], label=["x"])
    with pytest.raises(FktkeError, match="left, right all hold images"):
        read_examples(path)


def test_tables_and_images_past_a_limit_are_refused(tmp_path, monkeypatch):
    np.savez(tmp_path / "t.npz", images=IMAGES, labels=NUMBERS)
    as_parquet(tmp_path / "t.parquet", image=list(map(encode, IMAGES)), label=NAMES)
    monkeypatch.setattr(limits, "IMAGE_TABLE_BYTES", 1000)
    monkeypatch.setattr(limits, "IMAGE_PIXELS", 100)
    for name in ("t.npz", "t.parquet"):
        with pytest.raises(FktkeError, match="over 1,000 bytes"):
            read_examples(tmp_path / name)
    with pytest.raises(FktkeError, match="image 0 has over 100 pixels"):
        check_images(IMAGES)


def test_sixteen_bits_are_scaled_and_a_turned_photo_is_set_upright():
    deep, turned = io.BytesIO(), io.BytesIO()
    Image.fromarray(np.full((2, 2), 0x8000, np.uint16)).save(deep, "PNG")
    assert decode(deep.getvalue()).getpixel((0, 0)) == (128, 128, 128)
    orientation = Image.Exif()
    orientation[0x0112] = 6
    Image.new("RGB", (4, 2)).save(turned, "JPEG", exif=orientation)
    assert decode(turned.getvalue()).size == (2, 4)


@pytest.mark.parametrize(
    ("given", "cause"),
    [(IMAGES[0], "not one image"), (["cat.png"], "image 0 is a str"), ([IMAGES[0] / 2], "uint8")],
)
def test_a_caller_is_told_what_is_no_list_of_images(given, cause):
    with pytest.raises(FktkeError, match=cause):
        check_images(given)


def test_the_checks_name_broken_images_and_tables_of_the_other_kind(tmp_path):
    folder = support.write_image_federation(tmp_path)
    whole = encode(IMAGES[0])
    as_parquet(folder / "test.parquet", image=[whole, whole[:200], None], label=["eye"] * 3)
    write_examples(folder / "clients" / "south.csv", Examples(["words"], ["eye"]))
    errors = "\n".join(check_tables(folder, Settings()).errors)
    assert "the image is no whole PNG, JPEG, BMP, GIF, TIFF, WEBP file in row 2" in errors
    assert "the image is missing in row 3" in errors
    assert "client south has texts, and the public set has images" in errors
