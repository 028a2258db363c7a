"""Runs the same verified turns through each contender, and reports what a turn costs."""

import argparse
import os
import shutil
import statistics
import sys
from pathlib import Path

import uvloop

from bench.speed.rig import TOOLGATE, print_table, sample
from bench.speed.users import Scenario

PEERS = {"agno": "agno", "pydantic-ai": "pydantic-ai", "bare": "base", "floor": "base"}  # name: venv
UVICORN = ["-m", "uvicorn", "--loop", "uvloop", "--http", "httptools", "--no-access-log", "--log-level", "warning"]
SCENARIOS = {
    "short": Scenario(),
    "write": Scenario(write=True),
    "stream": Scenario(stream=True),
    "long": Scenario(users=8, warmup=40, turns=10, seconds=60, one_conversation=True),
    "wide": Scenario(users=1000, warmup=1, turns=1, delay=1),
    "paced": Scenario(warmup=1, stream=True, delay=0.4),
}
COLUMNS = {"turns_per_s": "turns/s", "p50_ms": "p50 ms", "p99_ms": "p99 ms", "rss_mb": "peak RSS MB"}


def report(samples: dict[str, dict[str, list[dict[str, float]]]]) -> None:
    """Medians. The ratio is CPU over the first contender's."""
    rows: list[list[object]] = []
    for scenario, contenders in samples.items():
        first = 0.0
        for name, runs in contenders.items():
            cpu, redis, *rest = (
                statistics.median(run[key] for run in runs) for key in ("cpu_ms", "redis_ms", *COLUMNS)
            )
            first, spread = first or cpu, sorted(run["cpu_ms"] for run in runs)
            rows.append(
                [scenario, name, cpu, f"{spread[0]:.2f}-{spread[-1]:.2f}", cpu / first, redis, *map(round, rest)]
            )
    print_table(["scenario", "contender", "CPU ms/turn", "range", "ratio", "Redis ms/turn", *COLUMNS.values()], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "contenders", nargs="+", help=f"toolgate, {', '.join(PEERS)}, or LABEL=EXECUTABLE for another build"
    )
    parser.add_argument("--venvs", type=Path, help="the directory that setup.sh filled")
    parser.add_argument("--scenarios", nargs="+", choices=SCENARIOS, default=list(SCENARIOS))
    parser.add_argument("--repeat", type=int, default=3)
    parser.add_argument("--tune-gc", action="store_true", help="tune the peers' garbage collector, as Toolgate's is")
    options = parser.parse_args()

    def executable(path: str) -> str:
        return os.path.abspath(shutil.which(path) or parser.error(f"cannot run {path}"))

    commands = {}
    for contender in options.contenders:
        name, _, build = contender.partition("=")
        if build or name == "toolgate":
            commands[name] = [executable(build), "serve"] if build else TOOLGATE
        elif name in PEERS and options.venvs:
            python = executable(f"{options.venvs}/{PEERS[name]}/bin/python")
            app = f"contenders.{name.replace('-', '_')}:app"
            commands[name] = ["env", f"TUNE_GC={options.tune_gc:d}", python, *UVICORN, app]
        else:
            parser.error(f"{name} is unknown, or needs --venvs")

    samples: dict[str, dict[str, list[dict[str, float]]]] = {}
    for repeat in range(options.repeat):
        for scenario in options.scenarios:
            for name in reversed(commands) if repeat % 2 else commands:
                found = uvloop.run(sample(SCENARIOS[scenario], commands[name], is_peer=name in PEERS))
                print(f"{repeat + 1}/{options.repeat} {scenario} {name} {found['cpu_ms']:.2f} ms", file=sys.stderr)
                samples.setdefault(scenario, {}).setdefault(name, []).append(found)
    report(samples)


if __name__ == "__main__":
    main()
