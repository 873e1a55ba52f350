"""Time features beside their peers, and list them with the worst gap first."""

import argparse
import importlib
import pkgutil
import re
import sys

from tabulate import tabulate

from benchmarks import suites
from benchmarks.harness import SIZES, Case, Result, Timing, Unavailable

HEADERS = ["Case", "Size", "toolkit", "Fastest peer", "Ratio", "Target", "Note"]


def describe(timing: Timing) -> str:
    unit, scale = next(((u, s) for u, s in (("s", 1), ("ms", 1e-3)) if timing.seconds >= s), ("µs", 1e-6))
    memory = "" if timing.peak_mb is None else f", {timing.peak_mb:.0f} MB"
    return f"{float(f'{timing.seconds / scale:.3g}'):g} {unit}{memory}"


def row(case: Case, size: str, result: Result) -> tuple[float, list[str]]:
    """The share of its target that a case reached, and its cells."""
    cells = [case.name, size, describe(result.ours)]
    if not result.peers:
        return float("inf"), [*cells, "", "", "", result.note]
    peer, timing = min(result.peers.items(), key=lambda item: item[1].seconds)
    ratio = timing.seconds / result.ours.seconds
    target = f"{case.target:g}x" + (" missed" if ratio < case.target else "")
    return ratio / case.target, [*cells, f"{peer} {describe(timing)}", f"{ratio:.2f}x", target, result.note]


def main() -> None:
    known = [module.name for module in pkgutil.iter_modules(suites.__path__)]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"default: all of {', '.join(known)}")
    parser.add_argument("--size", nargs="+", choices=SIZES, default=SIZES[:2], help="default: small large")
    parser.add_argument("-k", default="", metavar="REGEX", help="only the cases whose name matches")
    args = parser.parse_args()
    if unknown := set(args.suites) - set(known):
        parser.error(f"no suite is named {', '.join(unknown)}; choose from {', '.join(known)}")

    rows = []
    for name in args.suites or known:
        suite = importlib.import_module(f"{suites.__name__}.{name}")
        for size in args.size:
            for case in suite.cases(size):
                if not re.search(args.k, case.name):
                    continue
                try:
                    rows.append(row(case, size, case.run()))
                    print(" | ".join(rows[-1][1]), file=sys.stderr)
                except (Unavailable, ModuleNotFoundError) as reason:
                    print(f"{case.name} | {size} | skipped: {reason}", file=sys.stderr)
    print(tabulate([cells for _, cells in sorted(rows)], HEADERS, tablefmt="github", disable_numparse=True))


if __name__ == "__main__":
    main()
