"""The benchmarks' own machinery. Nothing here depends on how long anything takes."""

import sys

import numpy as np
import pytest

from benchmarks import __main__ as command
from benchmarks.harness import Case, Result, Timing, Unavailable, compare
from benchmarks.stopwatch import Interpreter


def filling(megabytes):
    print("not an answer")
    return lambda: np.ones(megabytes * 2**20, np.uint8)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can reset a process's peak")
def test_memory_is_what_each_call_adds_here_or_in_another_interpreter():
    other = Interpreter(sys.executable)
    with pytest.raises(RuntimeError, match="TypeError"):
        other.prepare(filling)
    result = compare(filling(40), 0, little=filling(8), elsewhere=other.prepare(filling, 20))
    added = [timing.peak_mb for timing in (result.ours, *result.peers.values())]
    assert added == pytest.approx([40, 8, 20], abs=3)


def test_the_worst_gap_comes_first_and_a_failure_keeps_the_other_rows(monkeypatch, capsys):
    def case(name, ours, theirs, target=1):
        return Case(name, lambda: Result(Timing(ours), {"slow": Timing(99), "quick": Timing(theirs)}), target)

    def absent():
        raise Unavailable("no peer")

    cases = [
        (case("ahead", 1, 3), "large"),
        (Case("broken", lambda: 1 / 0), "large"),
        (Case("absent", absent), "large"),
        (case("behind its target", 1, 4, target=8), "large"),
        (case("ahead", 12, 24), "tenfold"),
    ]
    monkeypatch.setattr(command, "chosen", lambda *_: cases)
    monkeypatch.setattr(sys, "argv", ["benchmarks"])
    with pytest.raises(SystemExit, match=r"^failed: broken \(large\)$"):
        command.main()
    rows = [[cell.strip() for cell in line.split("|")] for line in capsys.readouterr().out.splitlines()[2:]]
    assert [(row[1], *row[5:8]) for row in rows] == [
        ("behind its target", "4.00x", "8x missed", ""),
        ("ahead", "2.00x", "1x", "12.0x, peer 8.0x"),
        ("ahead", "3.00x", "1x", ""),
    ]
