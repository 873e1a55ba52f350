"""The build's choices, and the way from Python to a GPU, with stand-ins for the GPU itself."""

import contextlib
import os
import runpy
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from toolkit import _C
from toolkit.cli import main
from toolkit.layers.ops import native
from toolkit.utils.collect_env import collect_env_info


@pytest.fixture
def build(monkeypatch):
    """The names that setup.py defines."""
    monkeypatch.setattr("setuptools.setup", lambda **_: None)
    return SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "setup.py")))


def program(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\necho '{text}'\n")
    path.chmod(0o755)
    return str(path)


def test_the_kernels_are_built_where_there_is_nvcc():
    if os.environ.get("TOOLKIT_CUDA") == "0" or not shutil.which("nvcc"):
        pytest.skip("needs nvcc")
    assert _C.with_cuda


def test_nvcc_is_found_on_the_path_if_cuda_home_has_none(build, monkeypatch, tmp_path):
    on_path = program(tmp_path / "nvcc")
    monkeypatch.setitem(build.find_nvcc.__globals__, "CUDA_CHOICE", None)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CUDA_HOME", str(tmp_path / "cuda"))
    assert build.find_nvcc() == on_path
    at_home = program(tmp_path / "cuda/bin/nvcc")
    assert build.find_nvcc() == at_home
    monkeypatch.setitem(build.find_nvcc.__globals__, "CUDA_CHOICE", "0")
    assert build.find_nvcc() is None


@pytest.mark.parametrize(
    ("listed", "present", "codes"),
    [
        ("", "No devices were found", ["compute_75"]),
        ("", "compute_cap\n9.0\n9.0", ["sm_90", "compute_90"]),
        ("", "compute_cap\n12.0", ["compute_75"]),
        ("", "compute_cap\n5.2\n9.0", ["sm_90", "compute_90"]),
        ("5.2 8.0;9.0a+PTX;", "compute_cap\n7.5", ["sm_80", "sm_90a", "compute_90a"]),
    ],
)
def test_architectures(build, monkeypatch, tmp_path, listed, present, codes):
    program(tmp_path / "nvidia-smi", present)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", listed)
    flags = build.gpu_flags(program(tmp_path / "nvcc", "compute_52 compute_75 compute_90"))
    assert [flag.rpartition("=")[2] for flag in flags] == codes


def tensor_on(index):
    device = torch.device("cuda", index)
    return SimpleNamespace(is_cpu=False, is_cuda=True, is_meta=False, device=device, get_device=lambda: index)


@pytest.fixture
def two_gpus(monkeypatch):
    """torch's side of two GPUs, whose streams are 10 and 11. The last item is the current one."""
    entered = [0]

    @contextlib.contextmanager
    def device(index):
        entered.append(index)
        try:
            yield
        finally:
            entered.pop()

    monkeypatch.setattr(torch.cuda, "device", device)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda index: SimpleNamespace(cuda_stream=10 + index))
    monkeypatch.setattr(native, "_WITH_CUDA", True)
    monkeypatch.setattr(native, "_GPU_PROBLEMS", {})
    native._warn_once.cache_clear()
    return entered


def test_a_kernel_gets_its_tensors_gpu_and_stream(two_gpus, monkeypatch):
    kernels = SimpleNamespace(nms=lambda *args: (two_gpus[-1], *args))
    monkeypatch.setattr(_C, "cuda", kernels, raising=False)
    assert [native.launch("nms", tensor_on(index), 7) for index in (1, 0)] == [(1, 1, 11, 7), (0, 0, 10, 7)]


@pytest.fixture
def probed(two_gpus, monkeypatch):
    """The GPUs that were tried, of which the second cannot run the build."""
    probed = []

    def probe(index, stream):
        probed.append(index)
        if index == 1:
            raise RuntimeError("CUDA error: no kernel image.")

    monkeypatch.setattr(_C, "cuda", SimpleNamespace(probe=probe), raising=False)
    return probed


def test_a_gpu_that_cannot_run_the_build_has_no_kernels(probed):
    compiled = torch.compile(lambda x: x + bool(native.gpu_problem(1)), fullgraph=True, backend="eager")
    assert compiled(torch.zeros(())) == 1
    assert [native.has_kernels(tensor_on(index)) for index in (0, 1, 0, 1)] == [True, False, True, False]
    assert probed == [1, 0]
    with pytest.warns(UserWarning, match="no kernel image. Install again on this machine"):
        native.warn_of_no_kernels(tensor_on(1))


def test_env_tells_which_gpu_cannot_run_the_kernels(probed, monkeypatch, capsys):
    monkeypatch.setattr(_C, "with_cuda", True)
    monkeypatch.setattr(torch.cuda, "get_device_name", str)
    for count, status in enumerate(["finds no GPU", "run on each GPU", "cannot run on GPU 1: CUDA error"]):
        monkeypatch.setattr(torch.cuda, "device_count", lambda count=count: count)
        # A process that only logs its environment must leave the other ranks' GPUs alone.
        collect_env_info()
        assert len(probed) == max(count - 1, 0)
        assert main(["env"]) == 0 and status in capsys.readouterr().out


def test_the_real_kernels_without_a_driver(two_gpus):
    if not _C.with_cuda or torch.cuda.is_available():
        pytest.skip("needs the CUDA kernels and no GPU")
    assert native.gpu_problem(0).startswith("CUDA error: ")


def test_the_kernels_run_on_this_device(real_device):
    # Otherwise all the other tests would pass on the references.
    assert native.has_kernels(torch.zeros(1, device=real_device)), native.gpu_problem(0)
