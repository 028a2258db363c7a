"""What a turn costs through each model API, protocol and store, at the usual size and at ten times it."""

import argparse
import statistics
import sys
from dataclasses import replace

import uvloop

from bench.speed.rig import print_table, sample
from bench.speed.users import Scenario

PLAIN = Scenario(seconds=3)
STREAM = replace(PLAIN, stream=True)
LARGE = replace(STREAM, size=10)
TURN_50 = Scenario(users=8, warmup=45, turns=10, seconds=60, one_conversation=True)
LATE = {
    "turns 451 to 550": {"warmup": 450, "turns": 100, "compacts": True},
    "turn 500, never compacted": {"warmup": 495, "max_context_tokens": 900_000},
}
APIS = {"Responses": {"model": "openai:gpt-6.2-sol"}, "Chat Completions": {"model": "openai-chat:gpt-6.2-sol"}}
PROTOCOLS = {"AI SDK": {"protocol": "ai-sdk"}, "AG-UI": {"protocol": "ag-ui"}, "OpenAI": {"protocol": "openai"}}
EMBEDDED = {"embedded store": {"embedded": True}}

# Each group is a baseline (Messages, /chat, Redis, ten tools) and what is changed from it.
GROUPS = {
    "json": (PLAIN, APIS | {"OpenAI": PROTOCOLS["OpenAI"]} | EMBEDDED | {"5,000 tools": {"tools": 5000}}),
    "stream": (STREAM, APIS | PROTOCOLS | EMBEDDED),
    "large": (LARGE, APIS | PROTOCOLS | EMBEDDED),
    "write": (replace(PLAIN, write=True), EMBEDDED | {"Redis syncing every write": {"durable": True}}),
    "mcp": (
        replace(PLAIN, protocol="mcp"),
        {"a write": {"write": True}, "a large result": {"size": 10}, "5,000 tools": {"tools": 5000}},
    ),
    "turn-50": (TURN_50, LATE),
    "stored": (PLAIN, {"a million conversations": {"stored_conversations": 10**6}}),
    "stored-embedded": (replace(PLAIN, embedded=True), {"a million conversations": {"stored_conversations": 10**6}}),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--groups", nargs="+", choices=GROUPS, default=list(GROUPS))
    parser.add_argument("--repeat", type=int, default=3)
    options = parser.parse_args()

    rows: list[list[object]] = []
    for group in options.groups:
        baseline, changes = GROUPS[group]
        scenarios = {"baseline": baseline} | {name: replace(baseline, **change) for name, change in changes.items()}
        samples: dict[str, list[float]] = {name: [] for name in scenarios}
        for _ in range(options.repeat):
            for name, scenario in scenarios.items():
                samples[name].append(uvloop.run(sample(scenario))["cpu_ms"])
                print(f"{group}, {name}: {samples[name][-1]:.2f} ms", file=sys.stderr)
        costs = {name: statistics.median(found) for name, found in samples.items()}
        rows += [[group, name, cost, cost / costs["baseline"]] for name, cost in costs.items()]
    print_table(["group", "variant", "CPU ms/turn", "ratio"], rows)


if __name__ == "__main__":
    main()
