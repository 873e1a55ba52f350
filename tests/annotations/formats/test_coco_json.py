"""The native reader against Python's json module."""

import gzip
import json
import os
import random
import struct
import subprocess
import sys
import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.annotations.tables import contents, random_dataset
from toolkit.annotations.formats.coco.reader import MAX_DEPTH, read_coco
from toolkit.io import json_records
from toolkit.utils.errors import InputError


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        path = tmp_path / "file.json"
        path.unlink(missing_ok=True)  # Overwriting would make the file system flush it.
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return read_coco(path, **options)

    return read


def test_numbers_are_rounded_as_python_does(read):
    rng = random.Random(0)
    texts = ["0", "-0", "-0.0", "0.0", "1e2", "1E+2", "12.5e-1", "5e-324", "2e-400", "1.7976931348623157e308"]
    texts += [
        "9007199254740993",
        "9007199254740993.0",
        "0.5000000000000000555111512312578270211815834045410156251",
    ]
    for _ in range(30000):
        value = rng.uniform(-1, 1) * 10 ** rng.randint(-8, 9)
        single = struct.unpack("f", struct.pack("f", value))[0]
        digits = "".join(rng.choices("0123456789", k=rng.randint(1, 25)))
        texts += [
            repr(value),
            repr(single),
            repr(round(value, 2)),
            f"{rng.randrange(10 ** rng.randint(0, 9))}.{digits}",
        ]
        texts.append(f"0.{'0' * rng.randint(0, 9)}{digits}")
        # Just either side of a tie between two doubles.
        texts.append(f"{np.longdouble(value) + np.longdouble(np.spacing(value)) / 2!s:.20}".rstrip("e-"))
    texts += ["1"] * (-len(texts) % 3)
    numbers = f"[{','.join(texts)}]"
    table = read(
        f'{{"images":[{{"id":1}}],"annotations":[{{"image_id":1,"bbox":[1,2,3,4],"keypoints":{numbers}}}]}}'
    )
    expected = np.array([float(number) for number in json.loads(numbers)])
    assert np.array_equal(table.annotations.keypoints[0].view(np.int64), expected.view(np.int64))


text = st.text(st.characters(), max_size=20)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | text,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(text, inner, max_size=3),
    max_leaves=6,
)


@settings(max_examples=60, derandomize=True, database=None, deadline=None)
@given(text, values, st.booleans(), st.sampled_from([None, 0, 9, "\t"]))
def test_any_value_is_kept(tmp_path_factory, name, value, ascii_only, indent):
    data = {"info": value, "images": [], "categories": [{"id": 1, "name": f"a{name}", "other": value}]}
    path = tmp_path_factory.getbasetemp() / "any-value.json"
    path.write_bytes(
        json.dumps(data, ensure_ascii=ascii_only, indent=indent).encode("utf-8", "surrogatepass")
    )
    expected, table = json.loads(path.read_bytes()), read_coco(path)
    assert table.categories.names[0] == expected["categories"][0]["name"]
    assert repr(table.extras["info"]) == repr(expected["info"])
    assert repr(table.categories.extras[0]["other"]) == repr(expected["info"])


@pytest.mark.parametrize("fields", [(), ("masks", "keypoints", "extras")])
def test_damaged_text_is_refused_exactly_when_python_refuses_it(read, fields):
    data = random_dataset(0, images=2, annotations=4)
    data["info"] = {"a": [1e-7, -0.5, float("nan"), float("-inf"), True, None], "é\n": "\\ \U0001f600"}
    clean = json.dumps(data, ensure_ascii=False).encode()
    rng = random.Random(1)
    for _ in range(1500):
        at = rng.randrange(4, len(clean))
        added = bytes(rng.choices(b' \n\x00,:[]{}"\\u0019.eE+-tN\x80\xc3\xed\xf4', k=rng.randint(0, 2)))
        damaged = clean[:at] + added + clean[at + rng.randint(0, 2) :]
        try:
            json.loads(damaged)
        except ValueError:
            with pytest.raises(InputError, match=r"line \d+, column \d+"):
                read(damaged, fields=fields)
        else:
            assert outcome(read, damaged, fields) == outcome(read_coco, json.loads(damaged), fields), damaged


def outcome(read, source, fields):
    problems = []
    try:
        return repr(contents(read(source, fields=fields, name="x", problems=problems))), problems
    except InputError as error:
        return str(error)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "utf-32-le"])
def test_encodings(read, encoding):
    data = random_dataset(1)
    data["images"][0]["file_name"] = "写真 1.JPG"
    written = json.dumps(data, ensure_ascii=False, indent=2).replace("\n", "\r\n").encode(encoding)
    assert contents(read(written)) == contents(read_coco(data))


def test_repeated_and_escaped_keys(read):
    written = """{"annotations": 3, "images": [{"id": 9}], "images": [{"id": 2, "\\u0069d": 1}],
        "annotations": [{"image_id": [], "image_id": 1, "bbox": "x", "bbox": [1, 2, 3, 4],
         "keypoints": [1], "keypoints": null,
         "segmentation": [[0, 0, 5, 5, 5, 0]], "segmentation": {"counts": [1, 5], "size": [2, 3]}}]}"""
    assert contents(read(written)) == contents(read_coco(json.loads(written)))


@pytest.mark.parametrize("chunk", [1, 37, 300, 5000])
@pytest.mark.parametrize("threads", [1, 3])
def test_the_result_does_not_depend_on_how_the_text_is_split(read, monkeypatch, chunk, threads):
    data = random_dataset(2, images=30, annotations=150)
    first_key = next(iter(data["annotations"][0]))
    for annotation in data["annotations"][::3]:
        # Both look like the start of a record.
        annotation["parts"] = [{first_key: 1}, {first_key: 2}, {first_key: 3}]
        annotation["note"] = "}, {"
    data["annotations"][50:90] = [dict(reversed(one.items())) for one in data["annotations"][50:90]]
    monkeypatch.setattr(json_records, "CHUNK_BYTES", chunk)
    monkeypatch.setattr(json_records, "get_num_threads", lambda: threads)
    written = json.dumps(data)
    assert contents(read(written)) == contents(read_coco(data))
    at = written.rindex('"bbox":', 0, len(written) // 2) + 6
    with pytest.raises(InputError, match=f"line 1, column {at + 1}: ':' was expected"):
        read(written[:at] + ";" + written[at + 1 : -900])


def test_every_truncation_is_named(read):
    data = random_dataset(3, images=1, annotations=3) | {"info": [True, -1.5e-9, "\u00e9", float("-inf")]}
    written = json.dumps(data)
    for length in range(1, len(written)):
        with pytest.raises(InputError, match=r"file\.json: the file ends at .* truncated"):
            read(written[:length])


@pytest.mark.parametrize(
    ("written", "message"),
    [
        (b"", "the file is empty"),
        (b'{"images": [],\n "\xc3\xa9": 1 2}', "line 2, column 9: ',' or '}' was expected"),
        (b'{"images": [{"file_name": "caf\xe9.jpg"}]}', "not UTF-8"),
        (b'{"images": [{"file_name": "C:\\data\\1.jpg"}]}', "backslash"),
        (b'{"images": []}\n{"images": []}', "line 2, column 1: there is more after the end"),
        (b'{"images": {}}', '"images" is not a list'),
        (gzip.compress(b"{}"), "archive. Unpack it"),
        (b"3", "not COCO ground truth"),
    ],
)
def test_messages_for_files_that_are_not_coco_json(read, written, message):
    with pytest.raises(InputError, match=message):
        read(written)


def test_missing_file_and_folder(tmp_path):
    with pytest.raises(InputError, match=r"gone\.json: No such file"):
        read_coco(tmp_path / "gone.json")
    with pytest.raises(InputError, match="Is a directory"):
        read_coco(tmp_path)


def test_a_file_that_fills_its_last_page(read):
    assert len(read('{"images": [{"id": 1}]}'.rjust(1 << 16)).images) == 1


def test_a_pipe(tmp_path):
    data, path = random_dataset(4), tmp_path / "pipe"
    os.mkfifo(path)
    writer = threading.Thread(target=path.write_text, args=[json.dumps(data)])
    writer.start()
    assert contents(read_coco(path)) == contents(read_coco(data))
    writer.join()


def test_nesting_up_to_the_limit(read):
    nested = "[" * (MAX_DEPTH - 1) + "]" * (MAX_DEPTH - 1)
    assert "info" in read(f'{{"images": [], "info": {nested}}}').extras
    with pytest.raises(InputError, match=f"deeper than the limit of {MAX_DEPTH}"):
        read(f'{{"images": [], "info": [{nested}]}}')


def test_refusals_need_little_memory_and_time(tmp_path):
    script = """
import pathlib, resource, sys, pytest
from toolkit.annotations import rle
from toolkit.annotations.formats.coco.reader import read_coco
resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (10, 10))
path = pathlib.Path(sys.argv[1])
path.write_text('{"images": [], "info": ' + "[" * 10**7)
pytest.raises(ValueError, read_coco, path).match("limit of 512")
mask = {"size": [10**6, 10**6], "counts": [10**9] * 1000}
data = {"images": [{"id": 1}], "annotations": [{"image_id": 1, "segmentation": mask}]}
pytest.raises(ValueError, read_coco, data).match("limit of 2,147,483,647 pixels")
for far in range(1000):
    assert rle.area(rle.from_polygons([[0, 0, 4e8 + far, 0, 4e8, 4e8, 0, 4e8]], 480, 640)) == 480 * 640
"""
    environment = {**os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    subprocess.run([sys.executable, "-c", script, tmp_path / "deep.json"], check=True, env=environment)
