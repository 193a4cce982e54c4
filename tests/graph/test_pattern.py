"""The numbering of entries, against a plain sort."""

import numpy as np
import pytest

from lifter_runtime.derivatives import pattern
from lifter_runtime.graph.index import ABSENT, Index


def random_block(random, n):
    """A diagonal or a column over a run of rows, at times with a gap or a stray entry."""
    low, high = (0, n) if random.random() < 0.7 else np.sort(random.choice(n, 2, replace=False))
    rows = np.arange(low, high)
    columns = rows * random.integers(2) + random.integers(5)
    if random.random() < 0.3:
        columns[random.integers(rows.size)] = random.choice([ABSENT, 0, n])
    return rows, columns


@pytest.mark.parametrize("seed", range(60))
def test_entries_are_numbered_in_the_order_of_a_csr_matrix(seed, monkeypatch):
    monkeypatch.setattr(pattern, "CHUNK", 16)
    random, n = np.random.default_rng(seed), 40
    blocks = [(np.arange(n), np.arange(n))] + [random_block(random, n) for _ in range(seed % 5)]
    indices = [(Index.of(rows), Index.of(columns)) for rows, columns in blocks]
    counts, found, places = pattern.number_entries(indices, n, first=7)

    entries = sorted({(r, c) for block in blocks for r, c in zip(*block, strict=True) if c >= 0})
    assert list(zip(np.repeat(np.arange(n), counts), found, strict=True)) == entries
    for block, place in zip(blocks, places, strict=True):
        pairs = zip(*block, strict=True)
        assert list(place.array) == [7 + entries.index(p) if p[1] >= 0 else ABSENT for p in pairs]
