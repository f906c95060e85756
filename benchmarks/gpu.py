"""Checks vlaprof on a real card, from a bare checkout and with no network.

python benchmarks/gpu.py PART --out DIR [--wheels DIR] [--device cpu] [--only CASE]

Each part ends within 8 minutes, goes on after a case that fails, and leaves DIR/PART.tar.gz, or PART-2.tar.gz
and so on. That holds results.json and every case's log, records, raw readings and traces. It exits with 1 unless every
case passed. With `--device cpu` the policies are small, to rehearse a part without a card.
"""

import argparse
import sys
from pathlib import Path

from card import features, optimize, reference, truth
from card.harness import run_part

PARTS = {"truth": truth.CASES, "features": features.CASES, "reference": reference.CASES, "optimize": optimize.CASES}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=PARTS)
    parser.add_argument("--out", type=Path, required=True, help="the folder for the archive")
    parser.add_argument("--device", default="cuda:0", help="cuda:N, a GPU's UUID or cpu (cuda:0 by default)")
    parser.add_argument(
        "--wheels", type=Path, action="append", default=[], help="a folder of wheels that this Python lacks"
    )
    parser.add_argument("--only", action="append", default=[], metavar="CASE", help="run only this case")
    parser.add_argument("--max-time", type=float, default=470, metavar="SECONDS", help="the part's limit")
    arguments = parser.parse_args()

    cases = {case.__name__: case for case in PARTS[arguments.part]}
    for name in arguments.only:
        if name not in cases:
            parser.error(f"{arguments.part} has no case {name}. It has {', '.join(cases)}.")
    for folder in arguments.wheels:
        if not any(folder.glob("*.whl")):
            parser.error(f"There is no wheel in {folder}.")
    chosen = [cases[name] for name in arguments.only or cases]
    passed = run_part(arguments.part, chosen, arguments.device, arguments.wheels, arguments.out, arguments.max_time)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
