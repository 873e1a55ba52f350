"""Build `toolkit._C`, which needs a C++17 compiler and pybind11 but not torch.

Environment:
    TOOLKIT_CUDA: 0 leaves the CUDA kernels out. By default they are built when nvcc is found: under
        CUDA_HOME, on the PATH or under /usr/local/cuda. "all" insists on them, and builds them for
        every GPU from compute capability 7.5 on, as wheels do.
    TORCH_CUDA_ARCH_LIST: GPU architectures, such as "8.0;9.0+PTX". By default the local GPUs', or PTX
        for the oldest supported architecture where there is no GPU.
"""

import os
import platform
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from pybind11.setup_helpers import Pybind11Extension
from setuptools import setup
from setuptools.command.build_ext import build_ext

CSRC = Path("toolkit/layers/csrc")
MODULE = CSRC / "module.cpp"
BASELINE_PTX = "-gencode=arch=compute_75,code=compute_75"
ALL_GPUS = "7.5;8.0;8.6;9.0;10.0+PTX;12.0+PTX"
CUDA_CHOICE = os.environ.get("TOOLKIT_CUDA")
# Older ones cannot add doubles atomically. Containers often list them, so they are left out, not refused.
OLDEST_GPU = 6

# Scores must match their reference to the bit, so a*b+c stays two roundings outside these folders.
CONTRACTED = {"attention", "bias_act", "deform_conv", "roi_align"}

# Each *_simd.cpp is compiled once per path. The linker keeps the first copy of an inline function that
# it meets, so the narrowest path comes first here and in the link.
AVX2 = ["-mavx2", "-mfma", "-mf16c", "-mbmi", "-mbmi2", "-mpopcnt"]
AVX512 = [*AVX2, "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl", "-mprefer-vector-width=512"]
VECTOR_PATHS: dict[str, list[str]] = {"portable": []}
if platform.machine() == "x86_64":
    VECTOR_PATHS |= {"avx2": AVX2, "avx512": AVX512}
# Older C++ libraries of macOS cannot print floating-point numbers with to_chars.
if platform.system() == "Darwin":
    os.environ.setdefault("MACOSX_DEPLOYMENT_TARGET", "14.0")


def find_nvcc() -> str | None:
    if CUDA_CHOICE == "0":
        return None
    # NVIDIA's installers leave their folder off the PATH.
    home = os.environ.get("CUDA_HOME")
    candidates = [*([f"{home}/bin/nvcc"] if home else []), "nvcc", "/usr/local/cuda/bin/nvcc"]
    nvcc = next(filter(None, map(shutil.which, candidates)), None)
    if not nvcc and CUDA_CHOICE == "all":
        raise SystemExit("TOOLKIT_CUDA=all needs nvcc. Put it on the PATH, or set CUDA_HOME.")
    return nvcc


def cuda_library_dirs(nvcc: str) -> list[str]:
    """Ask nvcc where its libraries are, since it may be a link or a wrapper script."""
    plan = subprocess.run([nvcc, "--dryrun", "-o", "x", "x.o"], capture_output=True, text=True, check=True)
    return [d for d in re.findall(r'"-L([^"]+)"', plan.stderr) if not d.endswith("stubs")]


def output_of(*command: str) -> str:
    return subprocess.run(command, capture_output=True, text=True).stdout


def gpu_flags(nvcc: str) -> list[str]:
    wanted = ALL_GPUS if CUDA_CHOICE == "all" else os.environ.get("TORCH_CUDA_ARCH_LIST", "")
    if not wanted and shutil.which("nvidia-smi"):
        found = re.findall(
            r"^\d+\.\d$", output_of("nvidia-smi", "--query-gpu=compute_cap", "--format=csv"), re.M
        )
        # A GPU that is newer than nvcc runs the baseline's PTX.
        known = output_of(nvcc, "--list-gpu-arch").split()
        if all(f"compute_{arch.replace('.', '')}" in known for arch in found):
            wanted = ";".join(f"{arch}+PTX" for arch in sorted(set(found)))
    flags = []
    for entry in re.findall(r"[^;\s]+", wanted):
        match = re.fullmatch(r"(\d+)\.(\d[af]?)(\+PTX)?", entry)
        if not match:
            raise SystemExit(f'TORCH_CUDA_ARCH_LIST: write "{entry}" as a number, such as 9.0 or 9.0+PTX.')
        arch = match[1] + match[2]
        if int(match[1]) >= OLDEST_GPU:
            flags.append(f"-gencode=arch=compute_{arch},code=sm_{arch}")
            if match[3]:
                flags.append(f"-gencode=arch=compute_{arch},code=compute_{arch}")
    return flags or [BASELINE_PTX]


class BuildNative(build_ext):
    """Compile the sources in parallel, each with its own flags, and let setuptools link them."""

    def build_extension(self, ext: Pybind11Extension) -> None:
        nvcc = find_nvcc()
        if nvcc:
            ext.define_macros.append(("TOOLKIT_WITH_CUDA", "1"))
            ext.library_dirs += cuda_library_dirs(nvcc)
            ext.libraries[:0] = ["cudart_static", "rt"]
        with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
            jobs = [
                pool.submit(self.compile_cpp, ext, source, path)
                for path in VECTOR_PATHS
                for source in sorted(CSRC.glob("*/**/*.cpp" if path == "portable" else "**/*_simd.cpp"))
            ]
            if nvcc:
                jobs += [pool.submit(self.compile_cuda, nvcc, s) for s in sorted(CSRC.rglob("*.cu"))]
            ext.extra_objects = [job.result() for job in jobs]
        self.force = True
        super().build_extension(ext)

    def compile_cpp(self, ext: Pybind11Extension, source: Path, path: str) -> str:
        contract = "fast" if source.parent.name in CONTRACTED else "off"
        flags = [f"-ffp-contract={contract}", f"-DTOOLKIT_PATH={path}", *VECTOR_PATHS[path]]
        [built] = self.compiler.compile(
            [str(source)],
            output_dir=f"{self.build_temp}/{path}",
            macros=ext.define_macros,
            include_dirs=ext.include_dirs,
            extra_postargs=ext.extra_compile_args + flags,
        )
        return built

    def compile_cuda(self, nvcc: str, source: Path) -> str:
        built = Path(self.build_temp, "cuda", source.parent.name, f"{source.stem}.o")
        built.parent.mkdir(parents=True, exist_ok=True)
        fused = "true" if source.parent.name in CONTRACTED else "false"
        flags = ["-std=c++17", "-O3", "--expt-relaxed-constexpr", f"--fmad={fused}"]
        host = ["-Xcompiler=-fPIC,-fvisibility=hidden", "-DTOOLKIT_WITH_CUDA=1", f"-I{CSRC}"]
        if subprocess.run([nvcc, *flags, *host, *gpu_flags(nvcc), "-c", source, "-o", built]).returncode:
            raise SystemExit(
                f"{nvcc} could not compile {source}. The kernels need CUDA 11.8 or newer, and a C++ compiler"
                " that it supports. Set TOOLKIT_CUDA=0 to install without them."
            )
        return str(built)


setup(
    ext_modules=[
        Pybind11Extension(
            "toolkit._C",
            [str(MODULE)],
            cxx_std=17,
            include_dirs=[str(CSRC)],
            extra_compile_args=["-O3", "-fno-math-errno", "-fno-trapping-math", "-pthread"],
            libraries=["dl"],
            extra_link_args=["-pthread"],
        )
    ],
    cmdclass={"build_ext": BuildNative},
)
