"""Prints and draws the results of a benchmark: python3 -m tests.bench.report RESULTS.json..."""

import json
import statistics
import sys
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from tests.zoo.accuracy import TOLERANCE

Record = dict[str, Any]


@dataclass
class Results:
    peer_version: str = ""
    peer: list[Record] = field(default_factory=list)
    inferd: list[Record] = field(default_factory=list)

    @staticmethod
    def load(path: Path) -> "Results":
        return Results(**json.loads(path.read_text()))

    def save(self, path: Path) -> None:
        partial = path.with_suffix(".partial")
        partial.write_text(json.dumps(asdict(self)))
        partial.replace(path)

    def best_peer(self, case: str, precision: str) -> Record | None:
        """The fastest of the peer's modes that gave the right answer."""
        right = (
            record
            for record in self.peer
            if (record["case"], record["precision"]) == (case, precision)
            and record["error"] < TOLERANCE[precision]
        )
        return min(right, key=lambda record: record["ms"], default=None)

    def groups(self) -> Iterator[tuple[str, list[Record]]]:
        """The trials of each suite and setting, worst first, with their peers and ratios."""
        groups: dict[str, list[Record]] = {}
        for record in self.inferd:
            peer = self.best_peer(record["case"], record["precision"])
            ratio = peer["ms"] / record["ms"] if peer and "failure" not in record else None
            title = f"{record['suite']}, {record['setting']}"
            groups.setdefault(title, []).append(record | {"peer": peer, "ratio": ratio})
        for title, rows in groups.items():
            yield title, sorted(rows, key=lambda row: row["ratio"] or 0)


def summary(rows: list[Record]) -> str:
    ratios = [row["ratio"] for row in rows if row["ratio"]]
    if not ratios:
        return "no ratios"
    return (
        f"geometric mean {statistics.geometric_mean(ratios):.2f}x over {len(ratios)} of {len(rows)}"
    )


def print_tables(results: Results) -> None:
    print(f"\nPeer: {results.peer_version}. A ratio above 1 means that inferd is faster.")
    copy = results.best_peer("copy.64", "fp32")
    for title, rows in results.groups():
        print(f"\n{title}: {summary(rows)}")
        print(f"  {'case':<24}{'ratio':>7}{'inferd ms':>11}{'error':>9}{'peer ms':>10}")
        for row in rows:
            line = f"  {row['case']:<24}" + (f"{row['ratio']:6.2f}x" if row["ratio"] else " " * 7)
            line += f"{row['ms']:11.3f}{row['error']:9.0e}" if "ms" in row else " " * 20
            if row["peer"]:
                line += f"{row['peer']['ms']:10.3f} {row['peer']['mode']}"
            if "failure" in row:
                line += f"  FAILED: {row['failure'].splitlines()[-1][:120]}"
            elif row["suite"] == "memory" and copy:
                share = (row["bytes"] / row["ms"]) / (2 * 2**28 / copy["ms"])
                line += f"  {share:.0%} of copy bandwidth"
            print(line, flush=True)


def draw_chart(results: Results, path: Path) -> None:
    """A panel of bars for each suite and setting."""
    from matplotlib.figure import Figure  # Slow to import, and seldom needed.

    panels = [
        (f"{title}: {summary(rows)}", {row["case"]: row["ratio"] for row in rows if row["ratio"]})
        for title, rows in results.groups()
        if any(row["ratio"] for row in rows)
    ]
    if not panels:
        return
    heights = [len(ratios) + 2 for _, ratios in panels]
    figure = Figure(figsize=(8, 0.6 + 0.24 * sum(heights)), layout="constrained")
    grid = figure.subplots(len(panels), sharex=True, squeeze=False, height_ratios=heights)
    for (axes,), (title, ratios) in zip(grid, panels, strict=True):
        colors = ["#2a78b5" if ratio >= 1 else "#d9822b" for ratio in ratios.values()]
        bars = axes.barh(list(ratios), list(ratios.values()), color=colors)
        axes.bar_label(bars, fmt="%.2fx", padding=3, fontsize=9)
        axes.axvline(1, color="#444", linewidth=0.8, zorder=0)
        axes.set_title(title, loc="left", fontsize=10)
        axes.spines[["top", "right"]].set_visible(False)
        axes.margins(x=0.1, y=0.02)
    figure.supxlabel(f"inferd's speed over {results.peer_version}", fontsize=10)
    figure.savefig(path)


def main() -> None:
    merged = Results()
    for name in sys.argv[1:]:
        results = Results.load(Path(name))
        merged.peer_version = results.peer_version
        merged.peer += results.peer
        merged.inferd += results.inferd
    print_tables(merged)
    draw_chart(merged, Path("chart.svg"))


if __name__ == "__main__":
    main()
