"""Build, check and time everything that runs on a GPU, and print one table."""

import argparse
import importlib.metadata
import os
import platform
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import environment
from environment import PYTHON, ROOT
from steps import Row, Session, Step, read_tests, read_timings

# The parts of the time by which each stage must end. What one leaves goes to the next.
INSTALLED, BUILT, BUILT_WITHOUT_CUDA, TESTED, TIMED = 0.15, 0.45, 0.6, 0.75, 0.95
BUILD = [PYTHON, "setup.py", "build_ext", "--inplace"]
HAS_KERNELS = "from toolkit import _C; assert _C.with_cuda, 'nvcc was not found'"
# Plugins that happen to be installed stay out, and one thread each lets several steps run at once.
TEST_ENV = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1"}
BENCHMARKS = {"ROIAlign": "ROIAlign", "deformable": ".*[Dd]eform", "others": "(?!ROIAlign|.*[Dd]eform)"}


def pytest(rehearse: bool, *paths: str | Path) -> list[str | Path]:
    options = ["-p", "pytest_timeout", "-p", "no:cacheprovider", "-v", "-rfEs", "--color=no", "--durations=5"]
    return [PYTHON, "-m", "pytest", *options, "-m", "rehearsal" if rehearse else "gpu", *paths]


def tests(rehearse: bool) -> Iterator[Step]:
    """A process for each file, since one bad kernel spoils CUDA for the rest of its process."""
    for folder in "layers", "devices":
        for path in sorted(Path("tests", folder).glob("test_*.py")):
            name = f"{folder}: {path.stem.removeprefix('test_')}"
            yield Step(name, pytest(rehearse, path), read_tests, 3 if "operators" in name else 1, TEST_ENV)


def sanitizers(program: str, rehearse: bool) -> Iterator[Step]:
    # Those tests compile, capture graphs and fill gigabytes, none of which works well under a sanitizer.
    kernels = pytest(rehearse, "tests/layers", "--ignore=tests/layers/test_operators.py")
    options = ["--error-exitcode=1", "--report-api-errors=no", "--kernel-name", "kns=toolkit"]
    # By default it waits only seconds for the first CUDA call, and importing torch can take longer.
    options += ["--launch-timeout=0", *["--require-cuda-init=no"] * rehearse]
    for tool in "memcheck", "racecheck", "synccheck":
        # Within the large blocks that torch keeps, a read past the end of a tensor would look valid.
        env = TEST_ENV | ({"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"} if tool == "memcheck" else {})
        yield Step(f"sanitizer: {tool}", [program, f"--tool={tool}", *options, *kernels], read_tests, 4, env)


def benchmarks(rehearse: bool) -> Iterator[Step]:
    device = "(?!.*cuda$)" if rehearse else "(?=.*cuda$)"
    for name, pattern in BENCHMARKS.items():
        command = [PYTHON, "-m", "benchmarks", "layers", "--size", "large", "-k", f"^{device}{pattern}"]
        yield Step(f"benchmarks: {name}", command, read_timings, weight=2 if name == "others" else 1)


def find_sanitizer() -> str | None:
    folders = [os.environ.get("PATH", ""), f"{os.environ.get('CUDA_HOME', '/usr/local/cuda')}/bin"]
    return shutil.which("compute-sanitizer", path=os.pathsep.join(folders))


def describe_machine(rehearse: bool) -> str:
    try:
        versions = f"torch {importlib.metadata.version('torch')}, Python {platform.python_version()}"
    except importlib.metadata.PackageNotFoundError:
        sys.exit(f"{sys.executable} has no torch. Name a Python that has: make gpu PYTHON=...")
    if rehearse:
        return f"A rehearsal on the CPU, with {versions}. It shows nothing about a GPU."
    ask = [sys.executable, "-c", "import torch; print(torch.cuda.get_device_name())"]
    answer = subprocess.run(ask, capture_output=True, text=True, timeout=120)
    if answer.returncode:
        reason = answer.stderr.strip().rpartition("\n")[2]
        sys.exit(f"torch finds no GPU. {reason}\nTo run each step on the CPU: make gpu ARGS=--rehearse")
    return f"{answer.stdout.strip()}, with {versions}."


def main() -> None:
    parser = argparse.ArgumentParser(prog="make gpu ARGS=...", description=__doc__)
    parser.add_argument("--rehearse", action="store_true", help="run each step on the CPU")
    parser.add_argument("--minutes", type=float, default=10, help="the time for everything; default: 10")
    parser.add_argument("--output", type=Path, default=ROOT / "output/gpu", help="for report.md and the logs")
    parser.add_argument("-k", default="", metavar="REGEX", help="only the steps whose name matches")
    args, began = parser.parse_args(), time.monotonic()
    session = Session(args.output.resolve(), describe_machine(args.rehearse))
    os.chdir(ROOT)
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    def run(part: float, *steps: Step, lanes: int = 1) -> None:
        chosen = [step for step in steps if re.search(args.k, step.name)]
        session.run(chosen, began + part * args.minutes * 60, lanes)

    run(INSTALLED, Step("install", [sys.executable, environment.__file__, "install"]))
    script = f"{shlex.join(BUILD)} && {shlex.join([PYTHON, '-c', HAS_KERNELS])}"
    run(BUILT, Step("build", ["sh", "-c", script], env={"TOOLKIT_CUDA": "1"}))
    if "build" in session.failed:
        run(BUILT_WITHOUT_CUDA, Step("build without CUDA", BUILD, env={"TOOLKIT_CUDA": "0"}))
    checks = list(tests(args.rehearse))
    if program := find_sanitizer():
        checks += sanitizers(program, args.rehearse)
    elif re.search(args.k, "sanitizer"):
        session.note(Row("sanitizer", "not installed", details="there is no compute-sanitizer on the PATH"))
    run(TESTED, *checks, lanes=max(len(os.sched_getaffinity(0)) // 2, 2))
    run(TIMED, *benchmarks(args.rehearse))
    if not session.rows:
        sys.exit(f"No step's name matches {args.k!r}.")
    print(f"\n{session.table()}\nThis table and the logs are in {session.folder}.")
    if session.failed:
        sys.exit(f"Failed: {', '.join(session.failed)}")


if __name__ == "__main__":
    main()
