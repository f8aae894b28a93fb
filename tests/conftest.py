import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import ttfit
from ttfit.app import cli

settings.register_profile(
    "quick",
    max_examples=40,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")

ROOT = Path(__file__).parent.parent
TTFIT = [str(Path(sys.executable).parent / "ttfit")]


def rms(values):
    return float(np.sqrt(np.mean(np.square(values))))


def random_train(rng, shape, rank):
    ranks = [1, *[rank] * (len(shape) - 1), 1]
    return ttfit.TensorTrain(rng.normal(size=(a, n, b)) for a, n, b in zip(ranks, shape, ranks[1:]))


def index_axes(shape):
    return [ttfit.Axis(range=(0, n - 1), points=n) for n in shape]


def lookup(dense):
    return lambda x: dense[tuple(x.astype(int).T)]


def cube(dimensions, points=None, low=-1, high=1):
    return [ttfit.Axis(range=(low, high), points=points)] * dimensions


def fresh_error(fit, truth, count=5_000):
    x = fit.model.axes.decode(fit.model.axes.sample(np.random.default_rng(321), count))
    return rms(fit.model(x) - truth(x))


def noisy(function, **noise):
    return lambda x: ttfit.Noise(**noise).added(x, function(x))


class Counting:
    """Wraps a function, and keeps every point that it was asked for."""

    def __init__(self, function):
        self.function, self.points = function, []

    def __call__(self, x):
        self.points += map(tuple, x.tolist())
        return self.function(x)


class Outcome(subprocess.CompletedProcess):
    @property
    def json(self):
        return json.loads(self.stdout, parse_constant=pytest.fail)


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs the command line in this process, in an empty folder. A traceback fails the test."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        with pytest.raises(SystemExit) as ended:
            cli.run(list(map(str, arguments)))
        outcome = Outcome(arguments, ended.value.code or 0, *capsys.readouterr())
        assert outcome.returncode == status, outcome.stderr
        return outcome

    return run


@pytest.fixture
def write(tmp_path):
    def writer(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return writer
