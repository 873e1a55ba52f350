"""An environment that adds the toolkit's other dependencies to a Python that has torch.

That Python's own packages are used as they are, and never changed.
"""

import argparse
import importlib.util
import platform
import shutil
import site
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

if sys.version_info >= (3, 11):
    import tomllib
else:
    from pip._vendor import tomli as tomllib

ROOT = Path(__file__).resolve().parents[2]
FOLDER = ROOT / "build/gpu-environment"
PYTHON = str(FOLDER / "bin/python")
WHEELS = ROOT / "build/gpu-wheels"


def requirements() -> list[str]:
    """What building, running and testing need, less torch. None of it depends on torch."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    own = [name for name in project["project"]["dependencies"] if not name.startswith("torch>")]
    return [*project["build-system"]["requires"], *own, "pytest", "pytest-timeout"]


def pip(python: str, *arguments: str | Path) -> None:
    subprocess.run([python, "-m", "pip", "--disable-pip-version-check", *arguments], check=True)


def install() -> None:
    venv.create(FOLDER, clear=True, symlinks=True, with_pip=not importlib.util.find_spec("pip"))
    # The option for system packages would skip those of a virtual environment, where torch often is.
    inherited = [*[site.getusersitepackages()] * bool(site.ENABLE_USER_SITE), *site.getsitepackages()]
    lines = [str(ROOT), *(f"import site; site.addsitedir({folder!r})" for folder in inherited)]
    [packages] = FOLDER.glob("lib/*/site-packages")
    (packages / "inherited.pth").write_text("\n".join(lines), encoding="utf-8")
    offline = ["--no-index", "--find-links", str(WHEELS)] if WHEELS.is_dir() else []
    if offline:
        print(f"Installing only from {WHEELS}. If it lacks a package, run `make gpu-wheels` again.")
    pip(PYTHON, "install", *offline, *requirements())


def download(version: str, machine: str) -> None:
    """Fill WHEELS for a Linux machine with this version of Python."""
    # pip takes a tag to mean only that version of glibc.
    tags = ["manylinux2014", *(f"manylinux_2_{minor}" for minor in range(17, 29))]
    target = ["--python-version", version, *(f"--platform={tag}_{machine}" for tag in tags)]
    with tempfile.TemporaryDirectory() as built:
        # Some pure Python packages come only as source, which pip cannot fetch for another machine.
        pip(sys.executable, "wheel", "--quiet", "--wheel-dir", built, *requirements())
        wanted = ["--only-binary=:all:", "--find-links", built, *target, *requirements()]
        shutil.rmtree(WHEELS, ignore_errors=True)
        pip(sys.executable, "download", "--quiet", "--dest", WHEELS, *wanted)
    print(f"{WHEELS} holds {sum(file.stat().st_size for file in WHEELS.iterdir()) >> 20} MB of wheels.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["install", "download"])
    parser.add_argument("--python-version", default=platform.python_version(), help="of the GPU's machine")
    parser.add_argument("--machine", default="x86_64", help="its processor, such as aarch64")
    args = parser.parse_args()
    if args.action == "install":
        install()
    else:
        download(args.python_version, args.machine)
