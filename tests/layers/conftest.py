import ctypes
import os
import shlex
import struct
import subprocess
import sys
from pathlib import Path

import pytest

from tests.devices.fixtures import CPU, CUDA, cpu, cuda, deterministic, real_device, seeded  # noqa: F401
from toolkit.layers.ops import native

EMULATION = Path(__file__).parent / "emulation"
CSRC = Path(__file__).parents[2] / "toolkit/layers/csrc"


@pytest.fixture(scope="session")
def emulated_launch(tmp_path_factory):
    """`native.launch`, but into the CUDA sources as compiled for the host. CXXFLAGS can add a sanitizer."""
    if sys.platform != "linux":
        pytest.skip("the CUDA emulation needs Linux")
    built = tmp_path_factory.mktemp("emulation") / "kernels.so"
    compiler = shlex.split(f"{os.environ.get('CXX', 'c++')} {os.environ.get('CXXFLAGS', '')}")
    flags = ["-std=c++17", "-shared", "-fPIC", "-ffp-contract=off", f"-I{EMULATION}", f"-I{CSRC}", "-xc++"]
    subprocess.run(
        [*compiler, *flags, EMULATION / "runtime.cpp", *CSRC.rglob("*.cu"), "-o", built], check=True
    )
    library = ctypes.CDLL(str(built))

    def launch(name, on, *args):
        words = [word for arg in args for word in (arg if isinstance(arg, tuple) else [arg])]
        packed = b"".join(struct.pack("d" if isinstance(word, float) else "q", word) for word in words)
        kernel = getattr(library, name)
        kernel.restype = ctypes.c_int64
        result = kernel(packed, len(words))
        assert result >= 0, f"{name} failed in the emulation"
        return result

    return launch


@pytest.fixture
def emulated(emulated_launch, monkeypatch):
    """Send CPU tensors down the whole CUDA path, its Python half included."""
    stand_ins = {"launch": emulated_launch, "on_gpu": lambda _: True}
    real = {name: getattr(native, name) for name in stand_ins}
    for module in [module for name, module in sys.modules.items() if name.startswith("toolkit.layers.")]:
        for name, function in real.items():
            if getattr(module, name, None) is function:
                monkeypatch.setattr(module, name, stand_ins[name])
    return "cpu"


@pytest.fixture(params=[CPU, "emulated", CUDA])
def device(request):
    """Runs a test on each set of kernels."""
    return request.getfixturevalue(request.param)
