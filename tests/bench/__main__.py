"""`make bench`: measures Handover, and writes docs/benchmarks.json and docs/benchmarks.svg."""

import argparse
import asyncio
import json
import os
import platform
from pathlib import Path

from handover_lab import toolchain
from handover_lab.cluster.control_plane import ControlPlane
from tests.bench import chart, cold_start, counts, crowd, orderings, scale, targets

LAB_PARTS = {"orderings": orderings.measure, "crowd": crowd.measure, "scale": scale.measure}
PARTS = [*LAB_PARTS, "cold_start", "counts"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=PARTS, action="append", help="keep the other figures")
    parser.add_argument("--output", type=Path, default=Path("docs/benchmarks.json"))
    options = parser.parse_args()
    if reason := toolchain.unsupported():
        parser.exit(1, f"{reason}\n")

    figures = json.loads(options.output.read_text()) if options.output.exists() else {}
    figures["machine"] = (
        f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}"
    )
    for part in options.only or PARTS:
        print(f"Measuring {part}", flush=True)
        if part in LAB_PARTS:
            with ControlPlane() as plane:
                figures[part] = asyncio.run(LAB_PARTS[part](plane))
        else:
            figures[part] = (
                cold_start.measure() if part == "cold_start" else counts.measure(figures)
            )
        print(json.dumps(figures[part]), flush=True)
        options.output.write_text(json.dumps(figures, indent=1) + "\n")

    if all(part in figures for part in PARTS):
        options.output.with_suffix(".svg").write_text(chart.draw(figures["orderings"]))
        for name, measured, limit in targets.compare(figures):
            verdict = "met   " if measured <= limit else "MISSED"
            print(f"{verdict} {name}: {measured:.3g} (at most {limit})")


if __name__ == "__main__":
    main()
