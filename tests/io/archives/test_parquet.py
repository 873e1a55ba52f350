"""Single images from Parquet, as Arrow writes it with each of its options."""

import random

import pytest

from toolkit.io import storage
from toolkit.io.archives import parquet

arrow, writer = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")

IMAGES = [random.Random(n).randbytes(200 + 700 * n) for n in range(11)]
PLAIN = {"compression": "none", "use_dictionary": False}
PAGE_FOR_EACH = {**PLAIN, "write_batch_size": 1, "data_page_size": 1, "write_page_checksum": True}


def write(path, images=IMAGES, **options):
    rows = [{"image": {"bytes": image, "path": f"{n}.jpg"}} for n, image in enumerate(images)]
    writer.write_table(arrow.Table.from_pylist(rows), path, row_group_size=4, **options)


@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize("options", [PLAIN, PAGE_FOR_EACH, {}, {"compression": "none"}])
def test_no_row_group_is_decoded_twice_and_a_plain_one_never(tmp_path, monkeypatch, options, version):
    write(path := tmp_path / "a.parquet", data_page_version=version, **options)
    decoded, decode = [], parquet._decoded.__wrapped__
    monkeypatch.setattr(parquet, "_decoded", lambda *args: decoded.append(args[1]) or decode(*args))
    for n in random.Random(0).sample(range(11), 11):
        assert storage.read_bytes(path / f"{n}.jpg") == IMAGES[n]
    assert sorted(decoded) == ([] if "use_dictionary" in options else [0, 1, 2])


@pytest.mark.parametrize("options", [PLAIN, PAGE_FOR_EACH])
def test_a_row_without_an_image_shifts_no_other(tmp_path, options):
    write(path := tmp_path / "a.parquet", [IMAGES[0], None, IMAGES[2]], **options)
    assert storage.read_bytes(path / "2.jpg") == IMAGES[2]
    with pytest.raises(OSError, match="holds no image"):
        storage.read_bytes(path / "1.jpg")


def test_a_damaged_image_is_an_error(tmp_path):
    write(path := tmp_path / "a.parquet", write_statistics=False, **PAGE_FOR_EACH)
    path.write_bytes(path.read_bytes().replace(IMAGES[5][:8], bytes(8)))
    with pytest.raises(OSError, match="checksum"):
        storage.read_bytes(path / "5.jpg")
