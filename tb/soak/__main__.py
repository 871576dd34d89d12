"""`python -m tb.soak` runs random networks, and names the seed of each that fails."""

import argparse
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from opendpu import progress

from .case import run
from .networks import OPERATORS


def main():
    parser = argparse.ArgumentParser(prog="python -m tb.soak", description=__doc__)
    parser.add_argument("--cases", type=int, default=5000)
    parser.add_argument("--seed", type=int, default=0, help="of the first case")
    parser.add_argument("--jobs", type=int, help="processes; by default one for each processor")
    arguments = parser.parse_args()
    seeds = range(arguments.seed, arguments.seed + arguments.cases)
    with ProcessPoolExecutor(arguments.jobs) as pool:
        outcomes = list(
            progress.counter("soak", unit="case", iterable=pool.map(run, seeds), total=len(seeds))
        )

    totals, reached, worst = Counter(), Counter(dict.fromkeys(OPERATORS, 0)), 0
    for covered, operators, error in filter(None, outcomes):
        totals.update(covered)
        reached.update(operators)
        worst = max(worst, error)
    failed = [seed for seed, outcome in zip(seeds, outcomes, strict=True) if outcome is None]
    print(f"{len(seeds) - len(failed):,} of {len(seeds):,} cases pass")
    print(*(f"{count:9,} {what}" for what, count in sorted(totals.items())), sep="\n")
    print("The rarest operator on the device is {}, with {:,} nodes".format(*reached.most_common()[-1]))
    print(f"The largest error from onnxruntime is {worst:.1%} of its tolerance")
    if failed:
        sys.exit(f"These seeds fail: {failed}. Run one again with --cases 1 --seed N")


if __name__ == "__main__":
    main()
