"""What the command line asked for."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Request:
    source: Path  # a config, a table or an array
    out: Path | None = None
    overrides: Sequence[str] = ()  # the KEY=VALUE of each --set
    as_json: bool = False
    quiet: bool = False
    workers: int = 1
    dask: str | None = None
    dry_run: bool = False
    table: dict[str, Any] = field(default_factory=dict)  # the options for a table, by their config keys
    grid: Path | None = None  # a config whose axes replace those that are inferred from the table
