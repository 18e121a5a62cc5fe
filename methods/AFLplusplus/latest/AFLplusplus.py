#!/usr/bin/env python3
"""Makes inputs with the crash exploration mode of AFL++, `afl-fuzz -C`."""

import os
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

SAMPLE_SECONDS = 0.01

SETTINGS = {
    "AFL_NO_UI": "1",
    "AFL_NO_AFFINITY": "1",
    "AFL_SKIP_CPUFREQ": "1",
    # The limit on core files that we run under keeps them from any collector.
    "AFL_I_DONT_CARE_ABOUT_MISSING_CRASHES": "1",
}


def arguments(given: dict[str, str], current: Path) -> list[str]:
    command = shlex.split(given["command"])
    words = ["afl-fuzz", "-C", "-i", str(Path(given["seed"]).parent), "-o", "afl"]
    words += ["-V", given["time_limit"], "-s", given["rng_seed"]]
    if "executions" in given:
        words += ["-E", given["executions"]]
    if "run_timeout_ms" in given:
        words += ["-t", given["run_timeout_ms"]]
    if any("@@" in word for word in command):
        words += ["-f", str(current)]
    return [*words, "--", *(word.replace("@@", str(current)) for word in command)]


def main() -> None:
    given = dict(zip(sys.argv[1::2], sys.argv[2::2]))
    if shutil.which("afl-fuzz") is None:
        sys.exit("afl-fuzz is not on PATH; install AFL++")
    if b"__AFL_SHM_ID" not in Path(given["program"]).read_bytes():
        sys.exit("afl-fuzz needs its own instrumentation; build the program with afl-clang-fast")

    made, state = Path(given["target"]), Path("afl/default")
    named = Path.cwd() / Path(given["seed"]).name
    sanitizer = "abort_on_error=1:symbolize=0:detect_leaks=0:allocator_may_return_null=1"
    sanitizer += f":max_allocation_size_mb={given['memory_limit_mb']}"
    environment = {**os.environ, **SETTINGS, "ASAN_OPTIONS": sanitizer}
    fuzzer = subprocess.Popen(arguments(given, named), env=environment)

    # With -C, AFL++ keeps only crashes, in its queue. Passing inputs come from copying the one
    # that it is trying now and then. All are delivered at once, in case we are stopped.
    delivered: set[Path] = set()
    samples, running = 0, True
    while running:
        time.sleep(SAMPLE_SECONDS)
        running = fuzzer.poll() is None
        samples += 1
        for current in (named, state / ".cur_input"):
            try:
                (made / f"sample-{samples}").write_bytes(current.read_bytes())
                break
            except FileNotFoundError:
                continue
        if samples % 20 == 0 or not running:
            for entry in set(state.glob("queue/id:*")) - delivered:
                shutil.copy2(entry, made)
                delivered.add(entry)
    if fuzzer.returncode != 0:
        sys.exit(f"afl-fuzz ended with status {fuzzer.returncode}")

    lines = (state / "fuzzer_stats").read_text().splitlines()
    done = next(line.split(":")[1] for line in lines if line.startswith("execs_done"))
    Path(given["run_info"]).write_text(f"executions: {int(done)}\nqueue: {len(delivered)}\n")


if __name__ == "__main__":
    main()
