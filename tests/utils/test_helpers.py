import logging
import pickle
import random

import numpy as np
import pytest
import torch

from toolkit.cli import main
from toolkit.utils import logger
from toolkit.utils.env import seed_all_rng
from toolkit.utils.errors import import_extra
from toolkit.utils.memory import retry_if_cuda_oom
from toolkit.utils.registry import Registry, import_path, locate
from toolkit.utils.serialize import PicklableWrapper


def test_registry_in_both_spellings():
    registry = Registry("heads")

    @registry.register()
    def first(size, depth=1):
        return size * depth

    @registry.register_module(name="second")
    class Other: ...

    cfg = {"type": "first", "size": 3}
    assert (registry.build(cfg, depth=2, size=100), cfg) == (6, {"type": "first", "size": 3})
    assert isinstance(registry.build({"type": Other}), Other)
    assert dict(registry) == registry.module_dict == {"first": first, "second": Other}
    with pytest.raises(ValueError, match="already in the heads registry"):
        registry.register(first)
    with pytest.raises(KeyError, match="nearest names are: first"):
        registry.get("frist")
    with pytest.raises(ValueError, match='add a "type"'):
        registry.build({"size": 1})
    registry.register_module("first", force=True, module=len)
    assert registry.get("first") is len


def test_import_paths_are_the_public_ones():
    assert import_path(torch.nn.Conv2d) == "torch.nn.Conv2d"
    assert locate(import_path(torch.relu)) is torch.relu
    assert import_path(lambda: 0) is None


def test_a_wrapped_closure_pickles_again_and_again():
    offset = 2
    wrapper = PicklableWrapper(PicklableWrapper(lambda x: x + offset))
    for _ in range(2):
        wrapper = pickle.loads(pickle.dumps(wrapper))
    assert (wrapper(1), wrapper.__name__) == (3, "<lambda>")


def test_one_seed_fixes_all_three_generators():
    def draw(seed):
        seed_all_rng(seed)
        return random.random(), np.random.rand(), torch.rand(1).item()

    assert draw(3) == draw(3)
    assert all(a != b for a, b in zip(draw(3), draw(None), strict=True))


def test_setting_up_a_logger_twice_logs_once(tmp_path, capsys):
    logger.setup_logger(name="twice")
    logger.setup_logger(tmp_path, name="twice", abbrev_name="2x").warning("hello")
    logger.setup_logger(tmp_path, 1, name="twice").info("quiet")
    logger.setup_logger(name="twice", configure_stdout=False)
    [line] = capsys.readouterr().out.splitlines()
    assert line.endswith(" 2x] WARNING hello")
    assert (tmp_path / "log.txt").read_text().endswith("twice] WARNING hello\n")
    assert (tmp_path / "log.txt.rank1").read_text().endswith("twice] quiet\n")


def test_throttled_logging(caplog):
    for i in range(5):
        logger.log_first_n(logging.WARNING, f"first {i}", 2)
        logger.log_first_n(logging.WARNING, f"same {i % 2}", key="message")
        logger.log_every_n(logging.WARNING, f"every {i}", 3)
        logger.log_every_n_seconds(logging.WARNING, f"timed {i}", 3600)
    assert sorted(caplog.messages) == [
        "every 0",
        "every 3",
        "first 0",
        "first 1",
        "same 0",
        "same 1",
        "timed 0",
    ]


def test_running_out_of_gpu_memory_retries_and_then_moves_to_the_cpu():
    class OnGpu:
        device = torch.device("cuda")

        def to(self, device):
            return device

    calls = []

    @retry_if_cuda_oom
    def hungry(boxes, *, masks, scale):
        calls.append(boxes)
        if isinstance(boxes, OnGpu):
            raise torch.OutOfMemoryError
        return boxes, masks, scale

    assert hungry(OnGpu(), masks=OnGpu(), scale=2) == ("cpu", "cpu", 2)
    assert len(calls) == 3
    with pytest.raises(ZeroDivisionError):
        retry_if_cuda_oom(divmod)(1, 0)


def test_small_table():
    assert logger.create_small_table({"AP": 44.0146}).split()[-2] == "44.015"


def test_a_missing_extra_is_named_with_its_command():
    with pytest.raises(ImportError, match=r'"no_such_package".*pip install "detection-toolkit\[pictures\]"'):
        import_extra("no_such_package", "pictures")


def test_env_command(capsys):
    assert main(["env"]) == 0
    rows = {line[:14].strip(): line[14:] for line in capsys.readouterr().out.splitlines()}
    assert rows["torch"] == torch.__version__
    assert rows["vector path"] in ("portable", "avx2", "avx512")
    assert rows["CUDA kernels"].startswith(("present", "absent"))
