"""`ttfit init`: copying a starter from configs/ into the user's folder."""

import shlex
from itertools import takewhile
from pathlib import Path

from ttfit.errors import InputError
from ttfit.files import write_text

# Each job's description and files. The comment at the top of the first file lists the commands to run.
STARTERS = {
    "program": (
        "model a program that reads an input deck",
        ["cantilever.yaml", "cantilever.py", "cantilever.inp"],
    ),
    "table": ("fit measurements, and choose the next runs", ["reaction.csv"]),
    "posterior": ("fit a posterior, and draw samples from it", ["epidemic.yaml", "epidemic.py"]),
    "control": ("find a feedback controller", ["pendulum.yaml", "pendulum.py"]),
    "paper": ("reproduce the paper's results", ["paper_rosenbrock.yaml", "paper_quadratic.yaml"]),
}
DEFAULT = "ttfit.yaml"
JOBS = "\n".join(f"  ttfit init {job:<10} {description}" for job, (description, _) in STARTERS.items())


def write_starter(choice: str) -> None:
    """`choice` is a job in `STARTERS`, or else the file or folder for the default config."""
    if choice in STARTERS:
        texts = {Path(name): _shipped(name) for name in STARTERS[choice][1]}
    else:
        path = Path(choice, DEFAULT) if Path(choice).is_dir() else Path(choice)
        command = f"ttfit fit {shlex.quote(str(path))}"
        texts = {path: _shipped(DEFAULT).replace(f"ttfit fit {DEFAULT}", command)}
    for path in texts:
        if path.exists() or path.is_symlink():
            raise InputError(f"{path} exists already, so nothing was written. Move it, or use another folder")
    for path, text in texts.items():
        write_text(path, text)
    comment = takewhile(lambda line: line.startswith("#"), next(iter(texts.values())).splitlines())
    commands = [line.lstrip("# ") for line in comment if line.startswith("#   ttfit ")]
    print(f"Wrote {', '.join(map(str, texts))}. Run this next:", *commands, sep="\n  ")
    if choice not in STARTERS:
        print(f"\nStarters for other jobs:\n{JOBS}")


def _shipped(name: str) -> str:
    """A wheel holds configs/ inside the package, and a clone holds it beside the package."""
    package = Path(__file__).parent.parent
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return (folder / name).read_text(encoding="utf-8")
