"""Passwords and tokens reach nothing that is shown or stored."""

import base64
import gzip
import json
import logging
import re
import shutil
import traceback
from pathlib import Path

import pytest
import torch

from tests.annotations.files import coco, write
from toolkit.checkpoint import DetectionCheckpointer
from toolkit.cli import main
from toolkit.config import LazyConfig
from toolkit.data import DatasetMapper, MapDataset
from toolkit.io import storage
from toolkit.utils.credentials import hide_credentials

SECRET = "s3cr3t"


@pytest.fixture
def url(server, tmp_path):
    server.ranges = True
    files = {"labels.json": coco((1, 1, [1, 2, 30, 40])), "images/a.jpg": (200, 100)}
    shutil.make_archive(tmp_path / "set", "zip", write(tmp_path / "set", files))
    return server.url.replace("//", f"//me:{SECRET}@")


@pytest.mark.parametrize(
    "text",
    [
        "at https://me:s3cr3t@host:80/a@b.json.",
        "https://me:s3/cr3t@host/a",
        "https://s3cr3t@host/a",
        "a.json?X-Amz-Signature=s3cr3t&page=2",
        "https://host/a?page=2&amp;token=s3cr3t.",
        "Namespace(opts=['model.token=s3cr3t', 'lr=2'])",
        "{'aws_secret_access_key': 's3cr3t', 'n': 1}",
        'Client(api_key="s3cr3t")',
        "WANDB:\n  API_KEY: s3cr3t\n  ON: true",
    ],
)
def test_credentials_are_hidden_and_nothing_else_is(text):
    assert hide_credentials(text) == re.sub("s3/?cr3t", "HIDDEN", text)


@pytest.mark.parametrize(
    "text",
    [
        "hf://datasets/me/birds@v2/a.jpg",
        "https://host:8080/a@2x.png",
        "abfs://container@account/a",
        "pad_token='<pad>', key=AP, token=None, use_auth_token=True, password='${oc.env:PW}'",
        "unexpected token: x",
        "/data/token=cat/a.jpg",
    ],
)
def test_ordinary_text_stays(text):
    assert hide_credentials(text) == text


def test_configs_and_checkpoints(tmp_path, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", from_environment := SECRET * 3)
    ordinary = {"pad_token": "<pad>", "key": "AP", "token": True}
    settings = {
        "weights": [f"https://me:{SECRET}@host/w.pth"],
        "storage_options": {"key": SECRET, "secret": SECRET},
        "model": {"token": SECRET, "login": from_environment},
        "ordinary": ordinary,
    }
    more = {"path": Path(f"a?token={SECRET}"), "password": "${oc.env:MY_TOKEN}"}
    LazyConfig.save(settings | more, saved := str(tmp_path / "config.yaml"))
    assert SECRET not in Path(saved).read_text() + LazyConfig.to_py(loaded := LazyConfig.load(saved))
    assert loaded.ordinary == ordinary and loaded.password == from_environment

    DetectionCheckpointer(torch.nn.Linear(1, 1), tmp_path).save("model", **settings)
    assert SECRET.encode() not in (tmp_path / "model.pth").read_bytes()
    assert torch.load(tmp_path / "model.pth")["ordinary"] == ordinary and settings["model"]["token"] == SECRET


def test_tracebacks_and_other_peoples_log_handlers(url, caplog):
    mapper = DatasetMapper(is_train=False, augmentations=[], image_format="RGB")
    failing = [
        lambda: storage.read_bytes(f"{url}/set.zip/none"),
        lambda: storage.read_bytes(f"{url}/a".replace(SECRET, f"{SECRET}/x")),
        lambda: storage.remove(f"{url}/a"),
        lambda: DetectionCheckpointer(torch.nn.Linear(1, 1)).load(f"{url}/none.pth"),
        lambda: MapDataset([{"file_name": f"{url}/set/labels.json"}], mapper)[0],
        lambda: MapDataset([{"file_name": f"{url}/a.jpg"}], lambda record: 1 / 0)[0],
    ]
    caplog.set_level(logging.DEBUG)
    for call in failing:
        with pytest.raises((OSError, ValueError, ArithmeticError)) as raised:
            call()
        shown = "".join(traceback.format_exception(raised.value))
        assert SECRET not in shown and "127.0.0.1" in shown
    storage.read_bytes(f"{url}/set.zip?token={SECRET}")
    logging.getLogger("toolkit.data").warning("Loaded %s", url)
    assert SECRET not in caplog.text and "me:HIDDEN@" in caplog.text


def test_commands_and_the_report(url, tmp_path, capsys):
    found = [{"image_id": 1, "category_id": 1, "bbox": [50, 2, 30, 40], "score": 0.9}]
    absolute = coco((1, 1, [1, 2, 30, 40]), images=[f"{url}/set/images/a.jpg"])
    write(tmp_path, {"found.json": json.dumps(found), "absolute.json": absolute})
    predictions, page = f"{url}/found.json?token={SECRET}", tmp_path / "report.html"
    for truth in (f"{url}/set.zip", f"{url}/absolute.json?sig={SECRET}"):
        main(["check", truth])
        main(["check", truth, "--json"])
        assert main(["eval", truth, predictions]) == 0
        assert main(["report", truth, predictions, "-o", str(page)]) == 0
        [sheet] = re.findall(r"H4sI[\w+/=]+", text := page.read_text())
        assert SECRET not in text + gzip.decompress(base64.b64decode(sheet)).decode()
    assert main(["check", f"{url}/none.json"]) == main(["eval", f"{url}/set.zip/none", predictions]) == 1
    assert SECRET not in "".join(capsys.readouterr())


def test_a_saved_address_asks_for_its_credentials(server, url):
    server.status = 401
    with pytest.raises(PermissionError, match="give it again"):
        storage.read_bytes(hide_credentials(f"{url}/set.zip"))
