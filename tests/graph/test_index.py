"""Indices against the plain arrays of positions that they stand for."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from lifter_runtime.graph.index import Index

SIZE = 400
seeded = settings(derandomize=True, deadline=None, max_examples=200)


@st.composite
def strided(draw):
    axes = draw(st.lists(st.tuples(st.integers(1, 5), st.integers(-12, 12)), max_size=3))
    return Index.strided(SIZE // 2, [n for n, _ in axes], [step for _, step in axes])


listed = st.lists(st.integers(-1, SIZE - 1), min_size=1, max_size=12).map(Index.of)


@seeded
@given(strided())
def test_strides_are_found_again(index):
    found = Index.of(index.array)
    assert found.listed is None and found == index and hash(found) == hash(index)


@seeded
@given(strided() | listed)
def test_properties(index):
    positions = index.array
    present = positions[positions >= 0]
    assert index.bounds == (positions.min(), positions.max())
    assert index.is_injective == (np.unique(present).size == present.size)
    assert index.take(np.arange(SIZE))[positions >= 0].tolist() == present.tolist()
    if index.is_injective:
        assert (
            index.inverse(SIZE).array[present].tolist() == np.flatnonzero(positions >= 0).tolist()
        )


@seeded
@given(strided() | listed, st.data())
def test_composition(outer, data):
    inner = np.array(data.draw(st.lists(st.integers(-1, outer.size - 1), min_size=1, max_size=6)))
    want = np.where(inner < 0, -1, outer.array[inner])
    assert outer.at(Index.of(inner)).array.tolist() == want.tolist()
