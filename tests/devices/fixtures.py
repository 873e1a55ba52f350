"""Devices to run a test on. `make gpu` runs the tests marked "gpu", and its rehearsal their CPU twins."""

import os

import pytest
import torch

# Without it torch 2.9 refuses deterministic matrix products on a GPU. It is read at the first product.
os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")

CPU = pytest.param("cpu", marks=pytest.mark.rehearsal)
CUDA = pytest.param("cuda", marks=pytest.mark.gpu)


@pytest.fixture
def cpu():
    return "cpu"


@pytest.fixture
def cuda(monkeypatch):
    if not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    return "cuda"


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(params=[CPU, CUDA])
def real_device(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def deterministic():
    before = torch.are_deterministic_algorithms_enabled()
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(before)
