"""Runs many cases, each on a simulator that has just powered up, and counts how they end."""

import argparse
import collections
import contextlib
import sys
import traceback

from . import cases


def main():
    parser = argparse.ArgumentParser(prog="python -m tb.faults", description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1000)
    options = parser.parse_args()

    endings, failed = collections.defaultdict(collections.Counter), []
    for seed in range(options.first, options.first + options.count):
        name = cases.kind(seed).__name__
        with contextlib.closing(cases.power_up(seed)) as device:
            try:
                endings[name][cases.run(seed, device).name] += 1
            except Exception:
                failed.append(seed)
                print(f"seed {seed}, {name}:\n{traceback.format_exc()}", file=sys.stderr)
    for name, counts in endings.items():
        print(f"{name:30}", ", ".join(f"{count} {end}" for end, count in counts.most_common()))
    print(f"{options.count} cases, {len(failed)} failed", *failed)
    return bool(failed)


sys.exit(main())
