"""The campaign. A case is its format and its number, so `--first N --cases 1 FORMAT` repeats one."""

import argparse
import sys

from .formats import FORMATS
from .runner import outcomes

parser = argparse.ArgumentParser(prog="python -m tb.fuzz", description=__doc__)
parser.add_argument("formats", nargs="*", metavar="FORMAT", help=f"{', '.join(FORMATS)} (default: all)")
parser.add_argument("--cases", type=int, default=2000, help="for each format")
parser.add_argument("--first", type=int, default=0)
arguments = parser.parse_args()

faults = 0
for kind in arguments.formats or FORMATS:
    results = []
    for outcome in outcomes(kind, range(arguments.first, arguments.first + arguments.cases)):
        results.append(outcome)
        if outcome.fault:
            faults += 1
            print(f"FAULT {kind} {outcome.number}: {outcome.fault}", flush=True)
    accepted, failed = sum(0 in each.statuses for each in results), sum(bool(each.fault) for each in results)
    print(f"{kind}: {len(results):,} files, {accepted:,} accepted, {failed:,} faults", flush=True)
sys.exit(faults > 0)
