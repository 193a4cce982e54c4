"""The memory layout of a loop: the *runs* of passes in which every index has a constant step.

On a grid, the interior of each line is a run. There a loop loads whole vectors, and interleaves its
results straight into a matrix's values: three vectors become lower, diagonal, upper, lower, and so
on. Where the step isn't constant, as at a grid's edge or on an irregular mesh, the loop reads each
position from a table of them.
"""

from dataclasses import dataclass, field

import numpy as np

from lifter_runtime import costs
from lifter_runtime.graph.index import ABSENT, Array, Index
from lifter_runtime.graph.nodes import Node
from lifter_runtime.kernels.schedule import Loop, Value
from lifter_runtime.linalg.patterns import index_type

PREFETCH = 32  # passes ahead, for scattered stores, which would otherwise each wait for memory
_SAMPLES = 61


@dataclass(eq=False)
class Stream:
    """The positions that one or more loads read."""

    step: int | None  # None if they are read from `table`
    table: Array | None = None
    column: int = 0  # of the run table, which has the first position of each run


@dataclass(eq=False)
class Bundle:
    """Stores that go side by side. In a regular run, pass i writes at `start + step * i + offset`.

    Elsewhere the run table holds `-1 - row`, and that row of `table` has their positions.
    """

    target: Node
    step: int  # zero if no run is regular
    indices: list[Index] = field(default_factory=list)
    offsets: list[int] = field(default_factory=list)
    values: list[Value] = field(default_factory=list)
    regular: Array = field(default_factory=lambda: np.empty(0, bool))
    table: Array = field(default_factory=lambda: np.empty(0, np.int32))
    column: int = 0
    # Whether it is the first to write there, and so needn't add to what is there.
    assigns_regular: bool = True
    assigns_irregular: bool = True


class Layout:
    """The first two columns of `runs` are the first pass of a run, and its length."""

    def __init__(self, loop: Loop) -> None:
        self.loop, size = loop, loop.size
        read = [value for operands in loop.body.values() for value in operands]
        read += [value for _, _, value in loop.stores]
        self.loads = [value for value in dict.fromkeys(read) if value not in loop.body]
        self._breaks = np.zeros(size, dtype=bool)
        self._breaks[:: costs.MAX_RUN] = True
        self.bundles = _bundle(loop)
        for bundle in self.bundles:
            self._find_regular_passes(bundle)
        indices = dict.fromkeys(at for _, at in self.loads if at.size > 1)
        self.streams = {index: self._stream(index) for index in indices}
        self.is_exclusive = True  # whether no two passes write one position

        starts = np.flatnonzero(self._breaks)
        columns = [starts, np.diff(starts, append=size)]
        for index, stream in self.streams.items():
            if stream.step is not None:
                stream.column = len(columns)
                firsts = _positions(index, starts)
                # Nothing uses what an absent run reads, but it must stay inside the array.
                present = index.bounds[1] if stream.step < 0 else 0
                columns.append(np.where(firsts == ABSENT, present, firsts))
        for bundle in self.bundles:
            bundle.column = len(columns)
            irregular = np.flatnonzero(~bundle.regular)
            rows = [_positions(index, irregular) for index in bundle.indices]
            padded = np.zeros((irregular.size + PREFETCH, len(rows)), _table_type(bundle.indices))
            bundle.table = np.stack(rows, axis=1, out=padded[: irregular.size])
            firsts = _positions(bundle.indices[0], starts)
            columns.append(
                np.where(bundle.regular[starts], firsts, -1 - np.searchsorted(irregular, starts))
            )
        self.runs = np.stack(columns, axis=1).astype(np.int64)
        del self._breaks

    def _accept(self, breaks: Array) -> bool:
        """Start new runs after these passes, unless that makes runs too short."""
        joined = self._breaks[1:] | breaks
        if np.count_nonzero(joined) > self.loop.size // costs.MIN_MEAN_RUN + 2:
            return False
        self._breaks[1:] = joined
        return True

    def _stream(self, index: Index) -> Stream:
        if len(index.strides) == 1:
            return Stream(index.strides[0])
        positions, step = index.array, _usual_step(index)
        breaks = positions[1:] - positions[:-1] != step
        if index.has_absent:
            absent = positions == ABSENT
            breaks |= absent[1:] != absent[:-1]
            if abs(step) * min(costs.MAX_RUN, index.size - index.present) <= index.bounds[1]:
                breaks &= ~(absent[1:] & absent[:-1])
        if self._accept(breaks):
            return Stream(step)
        table = positions.clip(0).astype(_table_type([index]))
        return Stream(None, np.pad(table, (0, PREFETCH)))  # so that whole vectors can be read

    def _find_regular_passes(self, bundle: Bundle) -> None:
        bundle.regular = np.full(self.loop.size, bundle.step > 0)
        if not bundle.step or all(index.strides == (bundle.step,) for index in bundle.indices):
            return
        starts = bundle.indices[0].array
        regular = starts >= 0
        for index, offset in zip(bundle.indices[1:], bundle.offsets[1:], strict=True):
            regular &= index.array - offset == starts
        jumps = regular[1:] & (starts[1:] - starts[:-1] != bundle.step)
        if self._accept(jumps | (regular[1:] != regular[:-1])):
            bundle.regular = regular
        else:
            bundle.regular[:], bundle.step = False, 0

    def claim(self, written: Array, assigned: Array) -> None:
        """Settle which stores assign, given the positions that earlier loops of a scatter wrote.

        Both masks have one spare item, where absent positions land.
        """
        passes = np.arange(self.loop.size, dtype=index_type(self.loop.size))
        owner = np.empty(written.size, passes.dtype)
        indices = [index for bundle in self.bundles for index in bundle.indices]
        for index in indices:
            index.put(owner, passes)
        owner[-1] = ABSENT
        self.is_exclusive = all(
            np.count_nonzero(index.take(owner) == passes) == index.present for index in indices
        )
        for bundle in self.bundles:
            regular, irregular = np.zeros_like(written), np.zeros_like(written)
            for index in dict(zip(bundle.offsets, bundle.indices, strict=True)).values():
                if bundle.table.size:
                    regular[index.array[bundle.regular]] = True
                else:
                    index.put(regular, np.ones(1, dtype=bool))
            listed = bundle.table[bundle.table >= 0]
            irregular[listed] = True
            bundle.assigns_regular = self.is_exclusive and not (regular & written).any()
            bundle.assigns_irregular = (
                self.is_exclusive and np.count_nonzero(irregular & ~written) == listed.size
            )
            for positions, assigns in (
                (regular, bundle.assigns_regular),
                (irregular, bundle.assigns_irregular),
            ):
                written |= positions
                if assigns:
                    assigned |= positions


def _table_type(indices: list[Index]) -> type[np.signedinteger]:
    return index_type(max(index.bounds[1] for index in indices))


def _positions(index: Index, passes: Array) -> Array:
    if index.listed is not None:
        return index.listed[passes]
    places = np.unravel_index(passes, index.shape)
    return index.offset + np.array(index.strides) @ np.array(places)


def _sample(size: int) -> Array:
    # Golden-ratio steps don't fall in time with the lines of a grid.
    return (np.arange(1, _SAMPLES) * 0.6180339887 % 1 * size).astype(np.intp)


def _commonest(values: Array) -> int:
    distinct, counts = np.unique(values, return_counts=True)
    return int(distinct[counts.argmax()]) if values.size else 0


def _usual_step(index: Index) -> int:
    if index.listed is None or index.size == 1:
        return index.strides[-1] if index.strides else 1
    passes = _sample(index.size - 1)
    here, after = index.listed[passes], index.listed[passes + 1]
    return _commonest((after - here)[(here >= 0) & (after >= 0)])


def _bundle(loop: Loop) -> list[Bundle]:
    bundles: list[Bundle] = []
    passes = _sample(loop.size)
    for target, index, value in loop.stores:
        step = _usual_step(index)
        if not 0 < step <= costs.MAX_INTERLEAVE or (loop.size == 1 and loop.target is not None):
            step = 0
        for bundle in bundles:
            if bundle.target is target and bundle.step == step:
                first = bundle.indices[0]
                offset = (
                    _commonest(_positions(index, passes) - _positions(first, passes)) if step else 0
                )
                span = [*bundle.offsets, offset]
                if not step or max(span) - min(span) < step:
                    break
        else:
            bundle, offset = Bundle(target, step), 0
            bundles.append(bundle)
        bundle.indices.append(index)
        bundle.offsets.append(offset)
        bundle.values.append(value)
    for bundle in bundles:
        order = np.argsort(bundle.offsets, kind="stable").tolist()
        bundle.indices = [bundle.indices[k] for k in order]
        bundle.values = [bundle.values[k] for k in order]
        bundle.offsets = [bundle.offsets[k] - bundle.offsets[order[0]] for k in order]
    return bundles
