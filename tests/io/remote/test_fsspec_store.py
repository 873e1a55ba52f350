"""S3, against rclone's server on loopback."""

import shutil
import socket
import subprocess
import time

import fsspec
import pytest
import torch

from tests.annotations.files import coco, objects, write
from tests.engine.support import make_runner, weights
from tests.io.remote.conftest import Handler
from toolkit.annotations import read_dataset
from toolkit.annotations.convert import convert_dataset
from toolkit.checkpoint import DetectionCheckpointer
from toolkit.data import DatasetCatalog, DatasetMapper, MetadataCatalog, build_detection_test_loader
from toolkit.data.datasets import register_dataset
from toolkit.engine import Hook
from toolkit.io import storage
from toolkit.utils.errors import InputError

s3fs = pytest.importorskip("s3fs")

KEY, SECRET = "dummy-key", "dummy-s3cr3t"
FILES = {"labels.json": coco((1, 1, [1, 2, 30, 40])), "images/a.jpg": (200, 100)}
OBJECTS = [("a.jpg", "cat", 1, 2, 30, 40)]


@pytest.fixture(scope="module")
def s3_server(tmp_path_factory):
    if not shutil.which("rclone"):
        pytest.skip("needs rclone")
    root = tmp_path_factory.mktemp("s3")
    (root / "buckets/birds").mkdir(parents=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = [f"--addr=127.0.0.1:{port}", f"--auth-key={KEY},{SECRET}", f"--cache-dir={root}", "--config="]
    with subprocess.Popen(["rclone", "serve", "s3", "-q", *options, root / "buckets"]) as process:
        try:
            while process.poll() is None:
                with socket.socket() as probe:
                    if not probe.connect_ex(("127.0.0.1", port)):
                        break
                time.sleep(0.05)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()


@pytest.fixture
def use_endpoint(monkeypatch, tmp_path):
    def use(url, secret=SECRET):
        monkeypatch.delenv("AWS_PROFILE", raising=False)
        monkeypatch.delenv("AWS_SESSION_TOKEN", raising=False)
        monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "none"))
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", KEY)
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", secret)
        monkeypatch.setitem(fsspec.config.conf, "s3", {"endpoint_url": url})
        s3fs.S3FileSystem.clear_instance_cache()

    yield use
    s3fs.S3FileSystem.clear_instance_cache()


@pytest.fixture
def bucket(s3_server, use_endpoint, tmp_path):
    use_endpoint(s3_server)
    return f"s3://birds/{tmp_path.name}"


def test_files_are_written_listed_read_and_removed(bucket):
    for data in (b"", b"old", b"0123456789"):
        with storage.atomic_write(path := f"{bucket}/a/é b.bin") as file:
            file.write(data)
        for start, stop in [(0, None), (3, None), (0, 4), (3, 5), (8, 20), (5, 5), (20, None)]:
            assert storage.read_bytes(path, start, stop) == data[start:stop]
    with pytest.raises(ZeroDivisionError), storage.atomic_write(path) as file:
        file.write(b"half" * (1 // 0))
    storage.move(path, f"{bucket}/a/c/d")
    for line in "12":
        with storage.open_log(f"{bucket}/a/log.txt") as log:
            log.write(line)
    assert storage.entries(f"{bucket}/a") == (["log.txt"], ["c"]) and storage.is_folder(bucket)
    assert storage.read_bytes(f"{bucket}/a/c/d") == data and storage.read_text(f"{bucket}/a/log.txt") == "12"
    with pytest.raises(FileNotFoundError) as raised:
        storage.read_bytes(path)
    assert raised.value.filename == path


def test_datasets_and_checkpoints(bucket, tmp_path):
    convert_dataset(write(tmp_path / "set", FILES), f"{bucket}/yolo", "yolo")
    assert objects(read_dataset(f"{bucket}/yolo")) == OBJECTS
    saved, loaded = torch.nn.Linear(2, 2), torch.nn.Linear(2, 2)
    DetectionCheckpointer(saved, f"{bucket}/run").save("model")
    DetectionCheckpointer(loaded, f"{bucket}/run").resume_or_load("")
    assert torch.equal(saved.weight, loaded.weight)


def test_a_run_with_its_folder_in_a_bucket_resumes_exactly(bucket):
    class Interruption(Hook):
        def before_train_iter(self, runner, batch_idx, data_batch=None):
            if runner.iter == 5:
                raise ZeroDivisionError

    options = {"max_iter": 8, "checkpointer": {"period": 4}}
    (whole := make_runner(**options)).train()
    with pytest.raises(ZeroDivisionError):
        make_runner(f"{bucket}/run", hooks=[Interruption()], **options).train()
    assert storage.read_text(f"{bucket}/run/last_checkpoint") == "model_0000003.pth"
    (resumed := make_runner(f"{bucket}/run", resume=True, **options)).train()
    assert weights(resumed.model) == weights(whole.model)


def test_a_loose_file_is_fetched_again_only_once_it_has_changed(bucket):
    store, path = storage.store_of(bucket), f"{bucket}/a"
    version = ""
    for data in (b"old", b"", b"new"):
        with storage.atomic_write(path) as file:
            file.write(data)
        read, version = store.read_unless(path, version)
        assert read == data and store.read_unless(path, version) == (None, version)


def test_a_loose_file_takes_one_request(serve, use_endpoint, tmp_path):
    class Counting(Handler):
        def parse_request(self):
            requests.append(self.raw_requestline.split()[0])
            return super().parse_request()

    requests, server = [], serve(Counting)
    server.ranges = True
    use_endpoint(server.url)
    write(tmp_path, {"birds/a": "0123"})
    assert storage.store_of("s3://birds").read_unless("s3://birds/a", "")[0] == b"0123"
    assert requests == [b"GET"]


def test_a_range_is_read_only_from_the_version_that_is_meant(bucket):
    store, path, stamps = storage.store_of(bucket), f"{bucket}/a", []
    for data in (b"old", b"new"):
        with storage.atomic_write(path) as file:
            file.write(data)
        stamps.append(store.stamp(path))
    assert [store.read_if(path, stamp, 1, 3) for stamp in stamps] == [None, b"ew"]


def test_forked_workers_read_a_zip(bucket, tmp_path):
    storage.copy(
        shutil.make_archive(tmp_path / "set", "zip", write(tmp_path / "set", FILES)), f"{bucket}/a.zip"
    )
    register_dataset("in_s3", f"{bucket}/a.zip")
    try:
        mapper = DatasetMapper(is_train=False, augmentations=[], image_format="RGB")
        [[sample]] = build_detection_test_loader(DatasetCatalog.get("in_s3"), mapper=mapper, num_workers=1)
    finally:
        DatasetCatalog.remove("in_s3")
        MetadataCatalog.remove("in_s3")
    assert sample["image"].shape == (3, 100, 200)


def test_wrong_credentials_are_not_retried_or_shown(s3_server, use_endpoint, delays):
    use_endpoint(s3_server, "wrong-s3cr3t")
    with pytest.raises(PermissionError) as raised:
        storage.read_bytes("s3://birds/a")
    assert raised.value.filename == "s3://birds/a" and "s3cr3t" not in str(raised.value) and not delays
    with pytest.raises(InputError, match="take the credentials out") as raised:
        storage.read_bytes(f"s3://{KEY}:{SECRET}@birds/a")
    assert "s3cr3t" not in str(raised.value)


def test_faults_are_retried_a_bounded_number_of_times(server, use_endpoint, tmp_path):
    use_endpoint(server.url)
    write(tmp_path, {"birds/a": "0123"})
    server.faults = [503, "dropped"]
    assert storage.read_bytes("s3://birds/a") == b"0123"
    server.status, server.logins = 500, []
    with pytest.raises(ConnectionError, match="5 attempts") as raised:
        storage.read_bytes("s3://birds/a")
    assert raised.value.filename == "s3://birds/a" and len(server.logins) == 5


@pytest.mark.parametrize("top", ["s3://birds", "gs://birds", "hf://datasets/me/birds", "hf://me/model"])
def test_nothing_lies_above_a_bucket(top):
    assert storage.parent(f"{top}/a") == storage.parent(top) == top
    assert storage.absolute(f"{top}/../train/./images/") == f"{top}/train/images"


def test_a_file_system_with_real_folders(tmp_path):
    convert_dataset(write(tmp_path / "set", FILES), f"file://{tmp_path}/out", "voc")
    assert (
        objects(read_dataset(f"file://{tmp_path}/out")) == objects(read_dataset(tmp_path / "out")) == OBJECTS
    )
