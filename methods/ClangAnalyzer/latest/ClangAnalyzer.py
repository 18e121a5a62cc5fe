#!/usr/bin/env python3
"""Runs `clang --analyze` on every source file, and joins the SARIF logs."""

import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SOURCES = {".c", ".cc", ".cpp", ".cxx"}


def analyse(source: Path, log: Path, flags: list[str]) -> bool:
    command = ["clang", "--analyze", "--analyzer-output", "sarif", "-w", "-o", str(log)]
    # The program is known to crash, so a function's null result is worth a warning.
    command += ["-Xclang", "-analyzer-config", "-Xclang", "suppress-null-return-paths=false"]
    return subprocess.run([*command, *flags, str(source)], check=False).returncode == 0


def main() -> None:
    given = dict(zip(sys.argv[1::2], sys.argv[2::2]))
    if shutil.which("clang") is None:
        sys.exit("clang is not on PATH; install it")
    root = Path(given["target_src_path"])
    files = sorted(path for path in root.rglob("*") if path.is_file())
    sources = [path for path in files if path.suffix in SOURCES]
    logs = [Path(f"{number}.sarif") for number in range(len(sources))]

    # The build's own flags are unknown, so every folder above a header is searched, but only
    # after the system's: a project's compat/string.h must not hide the real one.
    headers = (path for path in files if path.suffix not in SOURCES)
    folders = {folder for header in headers for folder in header.parents}
    inside = sorted(folder for folder in folders if folder.is_relative_to(root))
    flags = ["-DHAVE_CONFIG_H"] if any(path.name == "config.h" for path in files) else []
    flags += [f"-iquote{folder}" for folder in inside]
    flags += [f"-idirafter{folder}" for folder in inside]

    with ThreadPoolExecutor(int(given["jobs"])) as pool:
        worked = list(pool.map(analyse, sources, logs, [flags] * len(sources)))
    if not any(worked):
        sys.exit("clang could analyse none of the sources")

    written = (log for log, ok in zip(logs, worked) if ok and log.exists())
    runs = [run for log in written for run in json.loads(log.read_bytes())["runs"]]
    Path(given["target"]).write_text(json.dumps({"version": "2.1.0", "runs": runs}))
    Path(given["run_info"]).write_text(f"files: {len(sources)}\nanalysed: {sum(worked)}\n")


if __name__ == "__main__":
    main()
