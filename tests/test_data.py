import io
import itertools
import unicodedata
import warnings
from contextlib import suppress

import numpy as np
import pytest
from PIL import Image, ImageCms, ImageFile
from tiny import class_folders, swatch, swatches

from srcis import SrcisError
from srcis.data.images import Picture
from srcis.data.readers import ImageReader
from srcis.data.samples import read_samples

SCENE = np.kron(np.array([[0, 80, 160], [240, 40, 200]], np.uint8), np.ones((16, 16), np.uint8))


def shown(image, kind, **options):
    """The grey levels read from the file, which must be those read from the opened object."""
    file = io.BytesIO()
    image.save(file, kind, **options)
    read = Picture(file.getvalue(), "").open()
    assert read.mode == "RGB"
    assert read.tobytes() == Picture(Image.open(file), "").open().tobytes()
    return np.array(read.convert("L"), int)


def listed(data):
    return [(sample.item.source.name, sample.label) for sample in read_samples(ImageReader(), data)]


@pytest.mark.parametrize(
    ("orientation", "stored"),
    [
        (2, SCENE[:, ::-1]),
        (3, SCENE[::-1, ::-1]),
        (4, SCENE[::-1]),
        (5, SCENE.T),
        (6, np.rot90(SCENE)),
        (7, SCENE.T[::-1, ::-1]),
        (8, np.rot90(SCENE, -1)),
    ],
)
def test_a_rotated_photo_is_upright(orientation, stored):
    exif = Image.Exif()
    exif[0x0112] = orientation
    assert abs(shown(Image.fromarray(stored.copy()), "JPEG", exif=exif) - SCENE).mean() < 2


@pytest.mark.parametrize(
    ("mode", "kind"),
    [
        ("CMYK", "JPEG"),
        ("P", "GIF"),
        ("LA", "PNG"),
        *(("RGB", kind) for kind in ("WEBP", "AVIF", "HEIF", "BMP", "TIFF")),
    ],
)
def test_formats_and_colour_modes(mode, kind):
    assert abs(shown(Image.fromarray(SCENE).convert(mode), kind) - SCENE).mean() < 3


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_sixteen_bits_are_scaled(kind):
    assert (shown(Image.fromarray(SCENE.astype(np.uint16) * 257), kind) == SCENE).all()


def test_transparency_shows_white():
    assert (shown(Image.new("RGBA", (4, 4), (0, 0, 0, 0)), "PNG") == 255).all()
    assert (shown(Image.new("P", (4, 4)), "PNG", transparency=0) == 255).all()


def test_a_folder_as_people_keep_it(tmp_path, caplog):
    for name in ("cat/a.JPG", "cat/more/b.png", "cat/._a.JPG", "__MACOSX/cat/a.png", ".cache/c.png", ".22 shot/d.png"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        swatch("red").save(tmp_path / name)
    for name in (".DS_Store", "cat/Thumbs.db", "cat/raw.CR2"):
        (tmp_path / name).touch()
    (tmp_path / "cat" / "loop").symlink_to(tmp_path)
    (tmp_path / "dog").mkdir()
    assert listed(tmp_path) == [("d.png", ".22 shot"), ("a.JPG", "cat"), ("b.png", "cat")]
    assert "raw.CR2" in caplog.text and ".cache, dog" in caplog.text and "Thumbs" not in caplog.text


def test_a_folder_above_the_classes_is_pointed_out(tmp_path, caplog):
    class_folders(tmp_path / "week1", ["red", "blue"], each=1)
    read_samples(ImageReader(), tmp_path)
    assert f"name {tmp_path / 'week1'} instead" in caplog.text


def test_splits_are_not_classes_but_a_train_is(tmp_path):
    for split in ("train", "test"):
        class_folders(tmp_path / "set" / split, ["red"], each=1)
    with pytest.raises(SrcisError, match=r"splits.*set/train"):
        read_samples(ImageReader(), tmp_path / "set")
    (tmp_path / "set" / "test" / "red").rename(tmp_path / "set" / "test" / "train")
    assert listed(tmp_path / "set" / "test") == [("0.png", "train")]


@pytest.mark.parametrize(
    "text",
    [
        "path,label\nred/0.png,007\nred/1.png,NA\n",
        "\ufeffPath;LABEL\r\nred/0.png;007\r\n;\r\n\r\nred/1.png;NA",
        'My photos, 2026\n\n,note, Label ,path,\n,"a, b", 007 ,red/0.png,\n,,"NA",red\\1.png,\n',
        "label\tpath\n007\tred/0.png\nlabel\tpath\nNA\t./red/1.png\n",
    ],
)
def test_a_table_as_people_save_it(tmp_path, text):
    class_folders(tmp_path, ["red"], each=2)
    (tmp_path / "list.CSV").write_bytes(text.encode())
    assert listed(tmp_path / "list.CSV") == [("0.png", "007"), ("1.png", "NA")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"red/0.png,red\n", "no header"),
        (b"path,label\n", "no rows"),
        (b"path,label\nred/0.png,\n", "line 2, has no label"),
        (b"path,label\nred/0.png,red, dark\n", "line 2, has more cells"),
        (b"path,label,Label\nred/0.png,a,b\n", "two columns named 'label'"),
        (b"path,label\n\nred/9.png,red\n", r"red/9.png \(line 3\)"),
        (b'path,label\nred/0.png,"red\nred/0.png,blue\n', "quotes"),
        (b"path,label\nred/0.png,caf\xe9\n", "not UTF-8"),
    ],
)
def test_a_bad_table_names_the_cause(tmp_path, content, message):
    class_folders(tmp_path, ["red"], each=1)
    (tmp_path / "list.csv").write_bytes(content)
    with pytest.raises(SrcisError, match=message):
        read_samples(ImageReader(), tmp_path / "list.csv")


def test_labels_that_look_alike_are_one_class(new):
    images, _ = swatches(["red"], each=4)
    new().learn(images, ["café", " café ", unicodedata.normalize("NFD", "café"), np.int64(7)])
    assert new().classes == {"café": 3, "7": 1}


def test_labels_in_another_case_need_a_decision(new):
    for name in ("merge", "keep"):
        new(name).learn([swatch("red")], ["Cat"])
        with pytest.raises(SrcisError, match="'cat' and 'Cat' differ only in letter case"):
            new(name).learn([swatch("red")], ["cat "])
        new(name, case_variants=name).learn([swatch("red", 1)], ["cat "])
    assert (new("merge").classes, new("keep").classes) == ({"Cat": 2}, {"Cat": 1, "cat": 1})
    assert new("merge").evaluate([swatch("red")], ["CAT"]).accuracy == 1


def test_damaged_metadata_does_not_hide_the_pixels():
    exif, file = Image.Exif(), io.BytesIO()
    exif.update({0x0112: 3, 0x010F: "maker", 0x011A: 72.0})
    Image.fromarray(SCENE).save(file, "JPEG", exif=exif)
    content, start = file.getvalue(), file.getvalue().index(b"Exif") + 6
    sizes = []
    for at, byte in itertools.product(range(start, start + len(exif.tobytes()) - 6), (0, 5, 255)):
        with warnings.catch_warnings(action="ignore"), suppress(SrcisError):  # Pillow refuses to open a few.
            sizes.append(sorted(Picture(content[:at] + bytes([byte]) + content[at + 1 :], "").open().size))
    assert sizes == [[32, 48]] * len(sizes) and len(sizes) > 2.5 * (len(exif.tobytes()) - 6)


def test_a_colour_profile_is_applied_once():
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    red, blue = profile.index(b"rXYZ"), profile.index(b"bXYZ")
    profile[red], profile[blue] = profile[blue], profile[red]  # Its first channel is now blue.
    Image.new("RGB", (4, 4), (255, 0, 0)).save(file := io.BytesIO(), "PNG", icc_profile=bytes(profile))
    assert Picture(Picture(file.getvalue(), "").open(), "").open().getpixel((0, 0)) == (0, 0, 255)


def test_input_past_a_limit_is_refused_without_being_read(new, tmp_path, monkeypatch):
    Image.new("1", (16_001, 16_000)).save(tmp_path / "wide.png")
    for name, size in (("large.jpg", 10**9 + 1), ("long.txt", 10**10), ("film.csv", 10**10)):
        with (tmp_path / name).open("wb") as file:
            file.truncate(size)
    monkeypatch.setattr(ImageFile.ImageFile, "load", None)
    for data, message in (
        ({tmp_path / "wide.png": "a"}, "over 256 megapixels"),
        ({tmp_path / "large.jpg": "a"}, "over 1 GB"),
        ({tmp_path / "long.txt": "a"}, "longer than 1,000,000"),
        (tmp_path / "film.csv", "over 1 GB"),
        ([(SCENE, "a" * 1001)], "longer than 1,000"),
        ([(SCENE, label) for label in range(100_001)], "up to 100,000 classes"),
    ):
        with pytest.raises(SrcisError, match=message):
            new(reasoner="none").learn(data)
