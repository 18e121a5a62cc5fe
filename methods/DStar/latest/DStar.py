#!/usr/bin/env python3
"""Ranks lines by the D* formula: crashing² / (passing + crashing runs that miss the line)."""

import json
import sys
from pathlib import Path


def main() -> None:
    given = dict(zip(sys.argv[1::2], sys.argv[2::2]))
    spectrum = json.loads(Path(given["spectrum"]).read_text(encoding="utf-8"))

    findings = []
    for line in spectrum["lines"]:
        crashing, passing = line["crashing"], line["passing"]
        against = passing + spectrum["crashing"] - crashing
        if crashing:
            findings.append(
                {
                    "file": line["file"],
                    "startline": line["line"],
                    # A half, where nothing speaks against a line, keeps it on top and finite.
                    "confidence": crashing**2 / (against or 0.5),
                    "why": f"it ran in {crashing} crashing and {passing} passing runs",
                }
            )
    findings.sort(key=lambda finding: -finding["confidence"])

    # JSON is YAML too, so no library is needed.
    documents = (f"---\n{json.dumps(it, ensure_ascii=False)}\n" for it in findings)
    Path(given["target"]).write_text("".join(documents), encoding="utf-8")
    Path(given["run_info"]).write_text(f"lines_run: {len(spectrum['lines'])}\n")


if __name__ == "__main__":
    main()
