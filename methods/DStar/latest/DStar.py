#!/usr/bin/env python3
"""Ranks lines by the D* formula. With Ochiai's in its place, it ranks just as the built-in does."""

import json
import sys
from collections.abc import Callable
from pathlib import Path


def dstar(crashing: int, passing: int, all_crashing: int) -> float:
    """Scores code that ran in so many crashing and passing runs."""
    against = passing + all_crashing - crashing
    # A half, where nothing speaks against the code, keeps it on top and finite.
    return crashing * crashing / (against or 0.5)


def main(formula: Callable[[int, int, int], float]) -> None:
    given = dict(zip(sys.argv[1::2], sys.argv[2::2]))
    spectrum = json.loads(Path(given["spectrum"]).read_text(encoding="utf-8"))
    blocks = {block["id"]: block for block in spectrum["blocks"]}

    # A line has a finding for each of its blocks that the seed executes, and its best one counts.
    findings = []
    for executed in spectrum["seed_order"]:
        block = blocks[executed["block"]]
        crashing, passing = block["crashing"], block["passing"]
        findings.append(
            {
                "file": executed["file"],
                "startline": executed["line"],
                "method": executed["function"],
                "confidence": formula(crashing, passing, spectrum["crashing"]),
                "why": f"it ran in {crashing} crashing and {passing} passing runs",
            }
        )
    # The sort is stable, so among equal scores the line that ran last stays first.
    findings.sort(key=lambda finding: -finding["confidence"])

    # JSON is YAML too, so no library is needed.
    documents = (f"---\n{json.dumps(finding, ensure_ascii=False)}\n" for finding in findings)
    Path(given["target"]).write_text("".join(documents), encoding="utf-8")
    Path(given["run_info"]).write_text(f"lines_run: {len(spectrum['lines'])}\n")


if __name__ == "__main__":
    main(dstar)
