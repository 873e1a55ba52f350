"""Time features beside their peers, and list them with the worst gap first."""

import argparse
import importlib
import os
import pkgutil
import re
import sys
import tempfile
import traceback
from collections.abc import Iterator

from benchmarks import suites
from benchmarks.harness import SIZES, Case, Unavailable
from benchmarks.report import Row, table

SUITES = [module.name for module in pkgutil.iter_modules(suites.__path__)]


def chosen(names: list[str], sizes: list[str], pattern: str) -> Iterator[tuple[Case, str]]:
    for name in names:
        suite = importlib.import_module(f"{suites.__name__}.{name}")
        for size in sorted(sizes, key=SIZES.index):
            yield from ((case, size) for case in suite.cases(size) if re.search(pattern, case.name))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"default: all of {', '.join(SUITES)}")
    parser.add_argument("--size", nargs="+", choices=SIZES, default=SIZES, help="default: all")
    parser.add_argument("-k", default="", metavar="REGEX", help="only the cases whose name matches")
    args = parser.parse_args()
    if unknown := set(args.suites) - set(SUITES):
        parser.error(f"no suite is named {', '.join(unknown)}; choose from {', '.join(SUITES)}")

    rows, failed, large = [], [], {}
    for case, size in chosen(args.suites or SUITES, args.size, args.k):
        try:
            result = case.run()
        except (Unavailable, ModuleNotFoundError) as reason:
            print(f"{case.name} | {size} | skipped: {reason}", file=sys.stderr)
        except Exception:
            # One failure must not cost the results of a long run.
            traceback.print_exc()
            failed.append(f"{case.name} ({size})")
        else:
            if size == "large":
                large[case.name] = result
            rows.append(Row(case, size, result, large.get(case.name) if size == "tenfold" else None))
            print(" | ".join(rows[-1].cells()), file=sys.stderr)
    print(table(rows))
    if failed:
        sys.exit(f"failed: {'; '.join(failed)}")


if __name__ == "__main__":
    # No case is answered from the user's cache, and none from a table that an earlier call has stored.
    with tempfile.TemporaryDirectory() as own_cache:
        os.environ.update(TOOLKIT_CACHE=own_cache, TOOLKIT_STORE_TABLES="0")
        main()
