"""`ttfit export`: the evaluation store as CSV."""

import sys
from contextlib import closing
from pathlib import Path

from ttfit.evaluation.store import STORE_NAME, Store


def export(store: Path) -> None:
    with closing(Store(store / STORE_NAME if store.is_dir() else store, create=False)) as opened:
        opened.export(sys.stdout)
