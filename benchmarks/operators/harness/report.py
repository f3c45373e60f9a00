"""The results of a run, and their table."""

import json
import statistics
import sys
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

SLOWEST_RATIO = 0.8
LOWEST_SHARE = 0.8
# Left out of the mean at decode sizes, since PyTorch has no like kernels.
QUANTISED = ("EncodedLinear", "Int8Linear", "Quantise", "Dequantise")


@dataclass
class Case:
    index: int
    operator: str
    kind: str
    parameters: list[tuple[str, Any]]
    ours: dict[str, Any] = field(default_factory=dict)
    torch: dict[str, Any] = field(default_factory=dict)

    @property
    def values(self) -> str:
        def show(name: str, value: object) -> str:
            if isinstance(value, bool):
                return name if value else "-"
            if isinstance(value, list):
                return "x".join(map(str, value))
            return f"{value:g}" if isinstance(value, float) else str(value)

        return " ".join(show(name, value) for name, value in self.parameters)

    @property
    def name(self) -> str:
        return f"{self.operator} {self.kind} {self.values}"

    @property
    def heading(self) -> str:
        return f"{self.operator}: {' '.join(name for name, _ in self.parameters)}"

    @property
    def ratio(self) -> float | None:
        """How many times as fast as PyTorch."""
        ours, theirs = self.ours.get("microseconds"), self.torch.get("microseconds")
        return theirs / ours if ours and theirs else None

    @property
    def rate(self) -> float:
        """GB/s, or 0 unless the case is memory-bound."""
        moved = self.ours.get("bytes")
        return moved / self.ours["microseconds"] / 1e3 if moved else 0.0

    @property
    def errors(self) -> list[str]:
        sides = {"ours": self.ours, "PyTorch": self.torch}
        return [f"{name}: {side['error']}" for name, side in sides.items() if "error" in side]


def summarise(cases: list[Case], read: Case, copy: Case) -> dict[str, Any]:
    alike = [case for case in cases if case.operator not in QUANTISED]
    decode = [case.ratio for case in alike if case.kind == "decode" and case.ratio]
    ratios: dict[str, list[float]] = {}
    for case in sorted(cases, key=lambda case: case.index):
        if case.ratio:
            ratios.setdefault(case.operator, []).append(case.ratio)
    if ratios:
        ratios["all"] = [ratio for each in ratios.values() for ratio in each]
    return {
        "operators": {
            name: [len(each), statistics.geometric_mean(each), min(each)]
            for name, each in ratios.items()
        },
        "device": read.ours.get("device"),
        "read_limit_gb_per_s": read.rate,
        "copy_gb_per_s": copy.rate,
        "decode_cases": len(decode),
        "decode_geometric_mean": statistics.geometric_mean(decode) if decode else None,
        "slower_than_pytorch": {
            case.name: case.ratio for case in cases if case.ratio and case.ratio < SLOWEST_RATIO
        },
        "below_read_limit": {
            case.name: case.rate / read.rate
            for case in cases
            if case.kind == "large" and 0 < case.rate < LOWEST_SHARE * read.rate
        },
        "failed": {case.name: case.errors for case in [read, copy, *cases] if case.errors},
    }


def write_json(path: Path, cases: list[Case], read: Case, copy: Case) -> None:
    results = {**summarise(cases, read, copy), "cases": [vars(case) for case in cases]}
    path.write_text(json.dumps(results) + "\n")


def read_json(path: Path, listed: list[Case]) -> dict[int, Case]:
    """The results in the file, if there is one, of cases that are still listed."""
    if not path.exists():
        return {}
    try:
        saved = [Case(**case) for case in json.loads(path.read_text())["cases"]]
    except (OSError, ValueError, KeyError, TypeError):
        sys.exit(f"{path} does not hold the results of a run. Name another file.")
    indices = {case.name: case.index for case in listed}
    return {
        indices[case.name]: replace(case, index=indices[case.name])
        for case in saved
        if case.name in indices
    }


def print_row(case: Case, previous: Case | None, read_limit: float) -> None:
    def cell(number: float | None, form: str) -> str:
        return format(number, form) if number else "-"

    if not previous:
        print(f"{'ours us':>9}{'PyTorch':>10}{'ratio':>7}{'limit':>6}")
    if not previous or previous.heading != case.heading:
        print(case.heading)
    print(
        f"{cell(case.ours.get('microseconds'), '.2f'):>9}"
        f" {cell(case.torch.get('microseconds'), '.2f'):>9}"
        f" {cell(case.ratio, '.2f'):>6}"
        f" {cell(read_limit and case.rate / read_limit, '.0%'):>5}"
        f"  {case.kind} {case.values}{' FAILED' if case.errors else ''}",
        flush=True,
    )


def print_summary(summary: dict[str, Any]) -> None:
    if summary["operators"]:
        print(f"\n{'':<18}{'cases':>6}{'geometric mean':>16}{'lowest':>8}")
    for name, (count, mean, lowest) in summary["operators"].items():
        print(f"{name:<18}{count:>6}{mean:>16.2f}{lowest:>8.2f}")
    print(
        f"\n{summary['device']}: reads {summary['read_limit_gb_per_s']:.0f} GB/s,"
        f" copies {summary['copy_gb_per_s']:.0f} GB/s (read plus written)"
    )
    if summary["decode_cases"]:
        mean, count = summary["decode_geometric_mean"], summary["decode_cases"]
        print(f"Geometric mean at decode sizes: {mean:.2f}x over {count} cases not quantised")
    for title, key, form in [
        (f"Below {SLOWEST_RATIO}x", "slower_than_pytorch", ".2f"),
        (f"Large, memory-bound and below {LOWEST_SHARE:.0%}", "below_read_limit", ".0%"),
    ]:
        print(f"{title}: {len(summary[key])}")
        for name, number in sorted(summary[key].items(), key=lambda item: item[1]):
            print(f"  {number:{form}} {name}")
    for name, errors in summary["failed"].items():
        print(f"FAILED {name}: {'; '.join(errors)}")
    sys.stdout.flush()
