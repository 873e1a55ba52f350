import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from omegaconf import OmegaConf

from toolkit.config import LazyConfig
from toolkit.engine import default_argument_parser, default_setup, launch
from toolkit.utils.errors import InputError

SCRIPT = """
import json, multiprocessing, pathlib
from toolkit.engine import default_argument_parser, launch
from toolkit.utils import comm

def main(name):
    place = comm.get_rank(), comm.get_local_rank(), comm.get_local_size(), multiprocessing.get_start_method()
    places = comm.all_gather(place, comm._LOCAL_PROCESS_GROUP)
    pathlib.Path(name + str(comm.get_rank())).write_text(json.dumps(places))

if __name__ == "__main__":
    args = default_argument_parser().parse_args()
    launch(main, args.num_gpus, args.num_machines, args.machine_rank, args.dist_url, ("rank",))
"""
TORCHRUN = "-m torch.distributed.run --nproc-per-node 2 --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0"


@pytest.mark.parametrize("words", ["script.py --num-gpus 2", f"{TORCHRUN} --local-addr 127.0.0.1 script.py"])
def test_two_cpu_ranks_meet(words, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    env = {
        "PYTHONPATH": str(Path(__file__).parents[3]),
        "GLOO_SOCKET_IFNAME": "lo",
        "CUDA_VISIBLE_DEVICES": "",
    }
    subprocess.run([sys.executable, *words.split()], cwd=tmp_path, env=os.environ | env, check=True)
    method = torch.multiprocessing.get_all_start_methods()[0]
    for rank in (0, 1):
        assert json.loads((tmp_path / f"rank{rank}").read_text()) == [[0, 0, 2, method], [1, 1, 2, method]]


@pytest.mark.parametrize("count", [0, 1])
def test_a_single_rank_is_this_process(count):
    calls = []
    launch(calls.append, count, args=("a",))
    assert calls == ["a"]


def test_ranks_that_could_never_meet_are_refused(monkeypatch):
    with pytest.raises(InputError, match="--dist-url"):
        launch(print, 1, num_machines=2)
    with pytest.raises(InputError, match="from 0 to 0"):
        launch(print, 2, machine_rank=1)
    monkeypatch.setenv("LOCAL_RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(InputError, match="torchrun started 2"):
        launch(print, 4)


@pytest.mark.parametrize("savable", [True, False])
def test_default_setup_takes_a_lazy_config(savable, tmp_path, own_loggers):
    train = {"output_dir": str(tmp_path / "run"), "seed": 7, "rule": len if savable else lambda: 0}
    default_setup(
        OmegaConf.create({"train": train}, flags={"allow_objects": True}),
        default_argument_parser().parse_args([]),
    )
    assert torch.initial_seed() == 7
    if savable:
        assert LazyConfig.load(tmp_path / "run/config.yaml").train.seed == 7
    else:
        assert "The config is not saved" in (tmp_path / "run/log.txt").read_text()
