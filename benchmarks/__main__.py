"""Run the named cases, or all of them."""

import argparse
import importlib
import json
import os
import pkgutil
import sys
from contextlib import redirect_stdout

from benchmarks import cases


def main() -> None:
    """Run the cases that the command line names, and print their results."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    case_names = [module.name for module in pkgutil.iter_modules(cases.__path__)]
    parser = argparse.ArgumentParser("scripts/bench", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(case_names))
    parser.add_argument("--json", action="store_true", help="print one JSON object and nothing else")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(case_names):
        parser.error(f"no case is named {', '.join(sorted(unknown))}; there are {', '.join(case_names)}")
    results = {}
    for name in arguments.names or case_names:
        with redirect_stdout(sys.stderr):
            results[name] = importlib.import_module(f"{cases.__name__}.{name}").run_case()
        if not arguments.json:
            print(name)
            for key, value in results[name].items():
                print(
                    f"  {key}: {value:.4g}" if isinstance(value, float) else f"  {key}: {value}", flush=True
                )
    if arguments.json:
        print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
