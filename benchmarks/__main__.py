"""python -m benchmarks [GROUP ...] [--data FOLDER] [--write]"""

import argparse
import re
import warnings
from importlib import import_module
from pathlib import Path

from threadpoolctl import threadpool_limits

import ttfit

GROUPS = (
    "paper",
    "spread",
    "cross",
    "densities",
    "fit",
    "claims",
    "small",
    "goals",
    "uncertainty",
    "tables",
    "simulators",
    "answers",
    "scale",
    "jobs",
    "control",
)
DOCS = Path(__file__).parent.parent / "docs"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"of {', '.join(GROUPS)}, or GROUP.TABLE; default: all")
    parser.add_argument("--data", type=Path, help="a folder with published/, measured/ and lab/")
    parser.add_argument("--write", action="store_true", help="put the tables into the pages under docs/")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", ttfit.PoorFitWarning)
    for group, _, only in (name.partition(".") for name in arguments.groups or GROUPS):
        for measure in import_module(f"benchmarks.{group}").TABLES:
            name, needs_data = f"{group}.{measure.__name__}", measure.__code__.co_argcount > 0
            if only not in ("", measure.__name__):
                continue
            if needs_data and arguments.data is None:
                print(f"{name}: skipped, since it needs --data\n")
                continue
            with threadpool_limits(1):
                header, *rows = measure(*[arguments.data] * needs_data)
            table = "".join(
                f"| {' | '.join(map(str, row))} |\n" for row in [header, ["---"] * len(header), *rows]
            )
            print(f"{name}\n\n{table}", flush=True)
            for page in DOCS.glob("*.md") if arguments.write else ():
                place = re.compile(rf"(<!-- {name} -->\n).*?(<!-- end -->)", re.DOTALL)
                if place.search(text := page.read_text()):
                    page.write_text(place.sub(lambda found, table=table: found[1] + table + found[2], text))


main()
