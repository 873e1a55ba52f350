"""How `make gpu` runs its steps and reads their output."""

import runpy
import time
from pathlib import Path
from types import SimpleNamespace

from benchmarks.harness import Case, Result, Timing
from benchmarks.report import Row

steps = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[1] / ".ci/gpu/steps.py")))


def cells(session):
    lines = session.report.read_text().splitlines()[4:]
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]


def test_a_step_that_fails_hangs_or_only_skips_costs_no_other(tmp_path):
    def step(name, script):
        return steps.Step(name, ["sh", "-c", script], steps.read_tests)

    skip = "SKIPPED [2] a.py:3: could not import 'torchvision.ops': No module"
    session = steps.Session(tmp_path, "A title")
    planned = [
        step("hangs", "sleep 600 & wait"),
        step("fails", "echo why; echo '== 1 failed, 2 passed in 1.0s =='"),
        step("skips", "echo '== 3 skipped, 4 deselected in 0.1s =='"),
        step("passes", f"echo \"{skip}\"; echo '== 5 passed, 2 skipped in 61.0s (0:01:01) =='"),
        steps.Step("absent", [tmp_path / "absent"]),
    ]
    session.run(planned, time.monotonic() + 8)
    assert [(name, result, details) for name, result, _, details in cells(session)] == [
        ("hangs", "OUT OF TIME", "see hangs.log"),
        ("fails", "FAILED", "1 failed, 2 passed; see fails.log"),
        ("skips", "ALL SKIPPED", "3 skipped; see skips.log"),
        ("passes", "ok", "5 passed, 2 skipped; no torchvision"),
        ("absent", "FAILED", "see absent.log"),
    ]
    assert session.failed == ["hangs", "fails", "skips", "absent"]
    assert (tmp_path / "fails.log").read_text().startswith("why")


def test_timings_are_read_as_the_benchmarks_print_them():
    def line(name, **peers):
        result = Result(Timing(0.002, 5, added=True), {peer: Timing(time) for peer, time in peers.items()})
        return " | ".join(Row(Case(name, None, 2), "large", result).cells())

    skipped = "d, cuda | large | skipped: there is no GPU"
    found = steps.read_timings(
        "\n".join([line("a, cuda", tv=0.003), line("b, 2", tv=0.005), line("c"), skipped])
    )
    assert [(row.name, row.result, row.details) for row in found.rows] == [
        ("- a", "below target", "2 ms; tv 3 ms; 1.50x, target 2x"),
        ("- b, 2", "timed", "2 ms; tv 5 ms; 2.50x, target 2x"),
        ("- c", "timed", "2 ms"),
    ]
    assert (found.result, steps.read_timings(skipped).result) == ("ok", "ALL SKIPPED")
