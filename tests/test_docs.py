"""Every Python example of the manual runs, and every link in it leads somewhere."""

import multiprocessing
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from toolkit.annotations import read_dataset
from toolkit.cli import main
from toolkit.evaluation import evaluate_detections

ROOT = Path(__file__).parent.parent
TUTORIAL = ROOT / "docs/tutorial.md"
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("projects/*/README.md")])


def examples(page, language="python"):
    """The page as a script whose line numbers are the page's."""
    text = page.read_text(encoding="utf-8")
    script = ""
    for block in re.finditer(rf"(?<!<!-- not run -->\n)^```{language}\n(.*?)^```", text, re.M | re.S):
        script += "\n" * (text.count("\n", 0, block.start(1)) - script.count("\n")) + block[1]
    return script


def name(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page) and page != TUTORIAL], ids=name)
def test_examples_run(page, tmp_path):
    (tmp_path / "page.py").write_text(examples(page), encoding="utf-8")
    env = os.environ | {"PYTHONPATH": str(ROOT)}
    command = [sys.executable, "page.py"]
    if multiprocessing.get_all_start_methods()[0] != "fork":
        # Workers would run a script again, since the pages have no guard. So it runs as in a notebook.
        command[1:] = "-c", "exec(compile(open('page.py', 'rb').read(), 'page.py', 'exec'))"
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.usefixtures("clean_catalogs", "own_loggers")
def test_the_tutorial_leads_to_a_model_that_finds_new_objects(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(examples(TUTORIAL), {})
    for program, *words in filter(None, map(shlex.split, examples(TUTORIAL, "sh").splitlines())):
        assert (program, main(words)) == ("toolkit", 0)
    truth = read_dataset("photos.json", "photos")
    assert evaluate_detections(truth, "predictions.json").summary["AP50"] > 80
    assert len(read_dataset("to_correct").annotations) >= len(truth.annotations) / 2
    assert len([*Path("drawn").iterdir()]) == len(truth.images)
    assert "data:image/jpeg" in Path("report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"^```.*?^```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.M | re.S)
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
