"""The arguments and options of the commands, with their help."""

from pathlib import Path
from typing import Annotated, Any

import typer

from ttfit.errors import InputError

COLUMNS, READING = "Columns of a table", "Reading a table"
RUNNING, RESULTS = "Running the function", "Results"
EXTREMES = "Limiting the search for the minimum and maximum"


def argument(metavar: str, text: str) -> Any:
    return typer.Argument(metavar=metavar, help=text)


def option(metavar: str, text: str, section: str | None = None) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel=section)


def _flag(name: str, text: str, section: str) -> Any:
    return typer.Option(name, help=text, rich_help_panel=section)


Config = Annotated[Path, argument("CONFIG", "A YAML config; `ttfit init` writes one.")]
ModelFile = Annotated[Path, argument("MODEL", "A model.npz, or the results folder that holds one.")]
Set = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a config key, as in --set seed=1. Repeatable."),
]

Target = Annotated[
    str | None, option("COLUMN", "The column of results, by its name or its number from 1.", COLUMNS)
]
Targets = Annotated[
    str | None,
    option("COLUMN", "The column to model, by its name or its number from 1. For several: A,B.", COLUMNS),
]
Inputs = Annotated[str | None, option("A,B,C", "The input columns.  [default: all others]", COLUMNS)]
Columns = Annotated[
    list[str] | None,
    option("NAME=KIND", "Treat a column as continuous, log, grid, category or ignore. Repeatable.", COLUMNS),
]
Groups = Annotated[
    str | None,
    option("COLUMN", "A column of batch labels. Cross-validation holds out each batch as a whole.", COLUMNS),
]

Sheet = Annotated[str | None, option("NAME", "The sheet of a workbook.", READING)]
Decimal = Annotated[str | None, option(".|,", "The decimal mark, if the table is ambiguous.", READING)]
Encoding = Annotated[str | None, option("NAME", "A text file's encoding, such as shift_jis.", READING)]

Workers = Annotated[int, option("N", "Evaluate in N local processes.", RUNNING)]
Dask = Annotated[str | None, option("ADDRESS", "Evaluate on the Dask cluster with this scheduler.", RUNNING)]
DryRun = Annotated[
    bool, _flag("--dry-run", "Only print the evaluations and memory that the job needs.", RUNNING)
]

Out = Annotated[Path | None, option("DIR", "The folder for results.  [default: results/<name>]", RESULTS)]
Json = Annotated[bool, _flag("--json", "Print the summary as JSON, and nothing else.", RESULTS)]
Quiet = Annotated[bool, _flag("--quiet", "Print only problems.", RESULTS)]

Fix = Annotated[list[str] | None, option("NAME=VALUE", "Hold an input at this value. Repeatable.", EXTREMES)]
Bound = Annotated[
    list[str] | None, option("NAME=LOW:HIGH", "Keep an input within this range. Repeatable.", EXTREMES)
]
SubjectTo = Annotated[
    list[str] | None,
    option("MODEL<=LIMIT", "Keep another model below (<=) or above (>=) a limit. Repeatable.", EXTREMES),
]


def pairs(name: str, items: list[str] | None, example: str) -> dict[str, str]:
    """The NAME=VALUE items of a repeatable option, as a dict."""
    if any("=" not in item for item in items or ()):
        raise InputError(f"{name} needs a name and a value, such as {name} {example}")
    return dict(item.rsplit("=", 1) for item in items or ())
