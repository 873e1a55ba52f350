"""`toolkit train` and `toolkit test`."""

import os
import socket
import sys

import pytest
import torch
import torch.distributed as dist

from tests.engine.support import weights
from tests.processes import PROCESSES
from toolkit.cli import main
from toolkit.data.datasets.shapes import register_shapes

CONFIG = """
import torch
from tests.engine.support import ErrorEvaluator, NoisyData, Regressor
from toolkit.config import LazyCall as L
from toolkit.data import Loader
from toolkit.data.samplers import TrainingSampler
from toolkit.model_zoo import get_config

model = L(Regressor)()
dataloader = dict(
    train=L(Loader)(dataset=L(NoisyData)(), sampler=L(TrainingSampler)(size=20), batch_size=4),
    test=L(Loader)(dataset=L(NoisyData)(size=7, noise=0), training=False),
    evaluator=L(ErrorEvaluator)(),
)
optimizer = get_config("common/optim.py").AdamW
train = get_config("common/train.py").train
train.update(max_iter=6, seed=0, device="cpu")
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch, own_loggers):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(filter(None, sys.path)))
    (tmp_path / "config.py").write_text(CONFIG)


def table_of(capsys, *arguments):
    assert main(arguments) == 0
    return [line for line in capsys.readouterr().out.splitlines() if line.startswith("|")][-3:]


def test_train_resume_and_test(capsys):
    untrained = table_of(capsys, "test", "config.py")
    table_of(capsys, "train", "config.py", "train.max_iter=3")
    trained = table_of(capsys, "train", "config.py", "--resume")
    assert trained[0].replace(" ", "") == "|task|error|count|"
    assert trained == table_of(capsys, "test", "config.py") != untrained
    assert trained == table_of(capsys, "train", "output/config.yaml", "train.output_dir=again")
    assert weights("again/model_final.pth") == weights("output/model_final.pth")
    given = "train.output_dir=unused", "train.init_checkpoint=output/model_final.pth"
    assert trained == table_of(capsys, "test", "config.py", *given)
    assert not os.path.exists("unused")
    with open("output/log.txt") as log:
        assert "Resuming after 3 iterations" in log.read()


def test_the_last_line_names_the_weights(capsys):
    main(["train", "config.py"])
    for folder, line in [
        ("typo", "WARNING There is no checkpoint in typo"),
        ("output", "output/model_final.pth."),
    ]:
        assert main(["test", "config.py", f"train.output_dir={folder}"]) == 0
        assert line in capsys.readouterr().out.splitlines()[-1]


def test_a_run_from_initial_weights_is_tested_with_its_own(capsys, tmp_path):
    start, other = "start/model_final.pth", "other/model_final.pth"
    initial = table_of(capsys, "train", "config.py", "train.output_dir=start")
    another = table_of(capsys, "train", "config.py", "train.output_dir=other", "train.max_iter=2")
    (tmp_path / "tune.py").write_text(f"{CONFIG}train.init_checkpoint = {start!r}")
    assert table_of(capsys, "test", "tune.py") == initial
    table_of(capsys, "train", "tune.py", "train.max_iter=3")
    # Resuming keeps the record of where the run began, whatever the key says by then.
    trained = table_of(capsys, "train", "config.py", "--resume")
    assert table_of(capsys, "test", "tune.py") == trained != initial
    assert table_of(capsys, "test", "tune.py", "--checkpoint", start) == initial
    assert table_of(capsys, "test", "tune.py", f"train.init_checkpoint={other}") == another
    assert table_of(capsys, "test", "tune.py", "train.init_checkpoint=./output/model_final.pth") == trained

    assert main(["test", "config.py", f"train.init_checkpoint=./{start}"]) == 1
    assert (
        "started from it. Say which to test: --checkpoint output/model_final.pth" in capsys.readouterr().err
    )
    main(["train", "tune.py", f"train.init_checkpoint={other}"])
    assert main(["test", "tune.py"]) == 1
    assert "did not start from it" in capsys.readouterr().err


def test_a_config_that_somebody_wrote_is_not_overwritten(tmp_path):
    (tmp_path / "config.yaml").write_text(own := "# Weeks of tuning.\nlr: 0.1\n")
    assert main(["train", "config.py", "train.output_dir=."]) == 0
    assert (tmp_path / "config.yaml").read_text() == own


def test_folders_as_a_shell_leaves_them(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    assert main(["train", "config.py", "train.output_dir=~/run"]) == 0
    assert (tmp_path / "home/run/model_final.pth").exists()
    assert (
        main(["train", "config.py", "train.output_dir=7", "train.init_checkpoint=~/run/model_final.pth"]) == 0
    )
    assert (tmp_path / "7/model_final.pth").exists()


def test_more_ranks_than_gpus(capsys, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setenv("LOCAL_RANK", "2")
    assert main(["test", "config.py", "train.device=cuda"]) == 1
    assert "There is no cuda:2" in capsys.readouterr().err


def test_a_config_imports_from_the_current_folder(tmp_path):
    (tmp_path / "beside_the_config.py").write_text("from tests.engine.support import Regressor as Own")
    (tmp_path / "config.py").write_text(CONFIG + "from beside_the_config import Own\nmodel = L(Own)()")
    assert main(["test", "config.py"]) == 0


def test_a_terminal_gets_progress_bars(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert main(["train", "config.py"]) == 0
    shown = capsys.readouterr().err
    assert "Training: 100%" in shown
    assert "Inference" in shown


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["test", "confg.py"], "confg.py: there is no such file"),
        (["test", "common/optim.py"], "has no `model`"),
        (["test", "config.py", "train.init_checkpoint=none.pth"], "none.pth: there is no such checkpoint"),
        (["train", "config.py", "train.output_dir=null"], "would be lost"),
        (["train", "config.py", "optimizer.lr=1e30"], "At iteration 1, loss_square is"),
        (["train", "config.py", "optimizer.lr=-1"], "optimizer"),
        (["train", "config.py", "train.max_iter=many"], "max_iter must be a whole number"),
        (["train", "config.py", "train.checkpointer=500"], "checkpointer is a dict"),
        (["train", "config.py", "train.clip_grad=norm"], "clip_grad is a norm"),
        (["train", "config.py", "train.ema={decy: 0.9}"], "nearest names are: decay"),
        (["train", "config.py", "train.max_iter=${steps}"], "train.max_iter: Interpolation key 'steps'"),
        (["test", "config.py", "--checkpoint", "none.pth"], "none.pth: there is no such checkpoint"),
        (["test", "config.py", "+trainer=joint"], "`trainer` is a lazy call"),
        (["test", "config.py", "model=resnet"], "model is a module"),
        (
            ["train", "config.py", "train.output_dir=nowhere://bucket/run"],
            "No store reads paths that begin with nowhere://",
        ),
        (["train", "config.py", "dataloader.evaluator=coco"], "unlike 'coco'"),
        (["train", "config.py", "dataloader.train=coco"], "iterable of batches"),
        (["train", "config.py", "dataloader=coco"], "`dataloader` is a dict"),
        (["train", "config.py", "hooks=[timer]"], "A hook is an instance"),
        (["train", "config.py", "optimizer.lr=low"], "optimizer"),
        (["train", "config.py", "train.clip_grad={max_norm: 1, type: 2}"], "keyword of clip_grad"),
        (["train", "config.py", "train.device=xpu"], "torch finds none"),
    ],
)
def test_mistakes_end_in_one_message(capsys, arguments, message):
    assert main(arguments) == 1
    assert message in capsys.readouterr().err


def test_training_and_test_data_must_number_their_classes_alike(capsys, tmp_path, clean_catalogs):
    register_shapes("first", tmp_path, num_images=1)
    del register_shapes("second", tmp_path, num_images=1).thing_classes
    (tmp_path / "config.py").write_text(
        CONFIG + "from toolkit.data import MetadataCatalog\n"
        "MetadataCatalog.get('second').thing_classes = MetadataCatalog.get('first').thing_classes[::-1]\n"
        "dataloader['train'].dataset = L(lambda names: NoisyData())(names=['first'])\n"
        "dataloader['test'].dataset = L(lambda names: NoisyData())(names='second')\n"
    )
    assert main(["train", "config.py"]) == 1
    assert "number their classes differently" in capsys.readouterr().err


def as_torchrun_would(rank, port, folder):
    torch.set_num_threads(1)
    os.chdir(folder)
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", GLOO_SOCKET_IFNAME="lo")
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port), TORCHELASTIC_USE_AGENT_STORE="True")
    with open(f"stdout{rank}", "w") as sys.stdout:
        status = main(["train", "config.py"])
    os._exit(status)


def test_ranks_are_found_through_torchruns_variables(tmp_path):
    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    ranks = [PROCESSES.Process(target=as_torchrun_would, args=(rank, port, tmp_path)) for rank in range(2)]
    for rank in ranks:
        rank.start()
    store = dist.TCPStore(
        "127.0.0.1", port, is_master=True, wait_for_workers=False, master_listen_fd=listener.detach()
    )
    for rank in ranks:
        rank.join()
    del store
    assert [rank.exitcode for rank in ranks] == [0, 0]
    assert "|   7.000 |" in (tmp_path / "stdout0").read_text()
    assert (tmp_path / "stdout1").read_text() == ""
    assert len(torch.load("output/model_final.pth")["runner"]["ranks"]) == 2
