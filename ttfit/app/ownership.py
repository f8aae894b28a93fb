"""Recognising ttfit's result files, so that a user's files of the same names are never replaced."""

import json
import re
import zipfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from ttfit.errors import InputError
from ttfit.model.archive import FORMAT

# How each text file begins, in every release. outliers.csv is known from the summary beside it.
BEGINNINGS = {
    "summary.json": rb'\{\s*"command": "(svd|cross|als|fit|eval|density|control)",',
    "analysis.json": rb'\{\s*"target": .*,\s*"names": \[',
    "curve.csv": rb"evaluations,seconds,max_rank,",
    "report.html": rb"(?s)<!doctype html>.*default-src 'none'; img-src data:;.*"
    rb"<title>(Model|Density|Control) of ",
}
HEAD_BYTES = 4_096


def is_ours(path: Path) -> bool:
    """Whether ttfit wrote this file, judged by how it begins."""
    with suppress(OSError, zipfile.BadZipFile, KeyError):
        if path.suffix == ".npz":
            with zipfile.ZipFile(path) as archive, archive.open("meta.npy") as meta:
                return FORMAT.encode() in meta.read(HEAD_BYTES)
        if path.name == "outliers.csv":
            return path.is_file() and bool(earlier_summary(path.parent).get("outliers"))
        with open(path, "rb") as stream:
            return bool(re.match(BEGINNINGS[path.name], stream.read(HEAD_BYTES)))
    return False


def earlier_summary(folder: Path) -> dict[str, Any]:
    """The summary.json of the last run in this folder; empty if there is none."""
    with suppress(OSError, ValueError):
        if is_ours(folder / "summary.json"):
            return json.loads((folder / "summary.json").read_bytes())
    return {}


def model_file(path: Path) -> Path:
    """The path itself, or if it is a results folder, the one model in it."""
    if not path.is_dir():
        return path
    found = sorted(path.glob("model.npz")) or sorted(path.glob("*/model.npz"))
    if len(found) != 1:
        advice = f"choose one of {', '.join(map(str, found))}" if found else "it holds no model.npz"
        reports = [place / "report.html" for place in (path, path / "density", path / "control")]
        if not found and (report := next(filter(Path.is_file, reports), None)):
            advice += f". The results there already have a report, {report}"
        raise InputError(f"{path} is a folder; {advice}")
    return found[0]


def require_replaceable(folder: Path, names: Iterable[str]) -> None:
    """Refuse to go on if one of these files exists and is not ttfit's."""
    for path in (folder / name for name in names):
        if path.exists() and not is_ours(path):
            raise InputError(
                f"{path} was not written by ttfit, or is damaged, and the results would replace it. Move"
                " it, or choose another folder with --out"
            )


def remove_ours(folder: Path, names: Iterable[str]) -> None:
    for path in (folder / name for name in names):
        if is_ours(path):
            path.unlink()
