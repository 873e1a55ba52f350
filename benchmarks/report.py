"""The table of results, with the worst gap first."""

from dataclasses import dataclass

from tabulate import tabulate

from benchmarks.harness import Case, Result, Timing

HEADERS = ["Case", "Size", "toolkit", "Fastest peer", "Ratio", "Target", "Growth", "Note"]


def describe(timing: Timing) -> str:
    unit, scale = next(((u, s) for u, s in (("s", 1), ("ms", 1e-3)) if timing.seconds >= s), ("µs", 1e-6))
    memory = "" if timing.peak_mb is None else f", {'+' * timing.added}{timing.peak_mb:.0f} MB"
    return f"{float(f'{timing.seconds / scale:.3g}'):g} {unit}{memory}"


@dataclass(frozen=True)
class Row:
    """`large` is, for a tenfold case, the same case's result at the large size."""

    case: Case
    size: str
    result: Result
    large: Result | None = None

    @property
    def peer(self) -> str | None:
        return min(self.result.peers, key=lambda name: self.result.peers[name].seconds, default=None)

    @property
    def ratio(self) -> float:
        return self.result.peers[self.peer].seconds / self.result.ours.seconds if self.peer else float("inf")

    @property
    def growth(self) -> str:
        if not self.large:
            return ""
        own = f"{self.result.ours.seconds / self.large.ours.seconds:.1f}x"
        if before := self.large.peers.get(self.peer):
            return f"{own}, peer {self.result.peers[self.peer].seconds / before.seconds:.1f}x"
        return own

    def cells(self) -> list[str]:
        against = ["", "", ""]
        if self.peer:
            target = f"{self.case.target:.3g}x" + " missed" * (self.ratio < self.case.target)
            against = [f"{self.peer} {describe(self.result.peers[self.peer])}", f"{self.ratio:.2f}x", target]
        return [
            self.case.name,
            self.size,
            describe(self.result.ours),
            *against,
            self.growth,
            self.result.note,
        ]


def table(rows: list[Row]) -> str:
    ordered = sorted(rows, key=lambda row: row.ratio / row.case.target)
    return tabulate([row.cells() for row in ordered], HEADERS, tablefmt="github", disable_numparse=True)
