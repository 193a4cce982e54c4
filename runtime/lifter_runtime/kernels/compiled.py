"""The compiled tier: fused vector loops, with NumPy between them for what they don't cover."""

import ctypes
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np

from lifter_runtime import costs
from lifter_runtime.graph.index import Array, Index
from lifter_runtime.graph.kinds import Inputs
from lifter_runtime.graph.kinks import Test
from lifter_runtime.graph.nodes import Node
from lifter_runtime.kernels import machine, threads
from lifter_runtime.kernels.loop_code import FIRED, LoopCode
from lifter_runtime.kernels.runs import Layout
from lifter_runtime.kernels.schedule import Loop, NumpyStep, Schedule

_POINTER, _INTEGER = ctypes.c_void_p, ctypes.c_int64
_SHARE = ctypes.CFUNCTYPE(_INTEGER, _POINTER, _POINTER, _POINTER, _INTEGER, _INTEGER, _INTEGER)
_BATCH = ctypes.CFUNCTYPE(None, _POINTER)


class _Workspace:
    """The arrays of one running call, in an object array whose memory the loops read."""

    def __init__(self, fixed: list[Any], scratch: dict[int, int]) -> None:
        self.arrays = np.empty(len(fixed), dtype=object)
        for slot, array in enumerate(fixed):
            self.arrays[slot] = _aligned(scratch[slot]) if slot in scratch else array
        self.address = self.arrays.ctypes.data
        self.arrays[0] = flag = np.zeros(1, np.uint8)
        self.fired = flag.data  # a memoryview is quicker to read than an array
        self.constants: list[Array] | None = None


class Compiled:
    def __init__(
        self,
        output: Node,
        size: int,
        nodes: Sequence[Node],
        inputs: Sequence[Node],
        constants: Sequence[Node],
        kinks: Mapping[Node, Test],
    ) -> None:
        schedule = Schedule(output, size, nodes)
        self._slots: dict[int, int] = {}
        self._fixed: list[Any] = []
        self._kinks = kinks
        self._slot(FIRED)  # the first slot
        self._output = self._slot(schedule.result)
        self._inputs = [(self._slot(node), node.kind) for node in inputs]
        self._constants = list(map(self._slot, constants))

        stages: list[tuple[int, Layout | NumpyStep]] = [(s.stage, s) for s in schedule.numpy_steps]
        for target, loops in groupby(schedule.loops, lambda loop: loop.target):
            layouts = [Layout(loop) for loop in loops]
            stages += [(p.loop.stage, p) for p in (_with_zeroing(layouts) if target else layouts)]
        work = [item for _, item in sorted(stages, key=lambda pair: -pair[0])]
        self.layouts = [item for item in work if isinstance(item, Layout)]
        targets = {bundle.target for layout in self.layouts for bundle in layout.bundles}
        self._scratch = {self._slot(node): node.size for node in targets - {schedule.result}}
        self._steps = self._link(work)
        self._idle: list[_Workspace] = []

    def __deepcopy__(self, memo: Any) -> Compiled:
        return self  # machine code can't be copied

    def _slot(self, item: Any) -> int:
        """The place among a workspace's arrays of a node, or of a table."""
        if id(item) not in self._slots:
            self._slots[id(item)] = len(self._fixed)
            self._fixed.append(item)
        return self._slots[id(item)]

    def _link(self, work: list[Layout | NumpyStep]) -> list[Callable[[_Workspace], None]]:
        declarations: set[str] = set()
        names = {layout: f"loop{number}" for number, layout in enumerate(self.layouts)}
        lanes = machine.vector_lanes()
        text = [
            LoopCode(layout, self._slot, lanes, declarations, self._kinks).text(name)
            for layout, name in names.items()
        ]
        # Small loops in a row are one call, as each call from Python costs more than they do.
        groups = [
            (is_batch, list(items))
            for is_batch, items in groupby(
                work, lambda i: isinstance(i, Layout) and not _is_shared(i)
            )
        ]
        for number, (is_batch, items) in enumerate(groups):
            if is_batch:
                calls = [f"call void @{names[i]}(ptr %a, i64 0, i64 {len(i.runs)})" for i in items]  # type: ignore[index, union-attr]
                text += [f"define void @batch{number}(ptr %a) nounwind {{", *calls, "ret void\n}"]
        if any(map(_is_shared, self.layouts)):
            text.append(threads.SHARE)
        self._code = machine.MachineCode("\n".join([*text, *sorted(declarations)]))
        address = self._code.address

        steps: list[Callable[[_Workspace], None]] = []
        for number, (is_batch, items) in enumerate(groups):
            if is_batch:
                steps.append(partial(_run_batch, _BATCH(address(f"batch{number}"))))
                continue
            for item in items:
                if isinstance(item, Layout):
                    loop = _SHARE(address("share")), address(names[item]), len(item.runs)
                    steps.append(partial(_run_shared, self._code, *loop))
                else:
                    slots = self._slot(item.node), list(map(self._slot, item.node.operands))
                    steps.append(partial(_run_numpy, item.node.kind.evaluate, *slots))
                    if item.node in self._kinks:
                        steps.append(partial(_watch, self._kinks[item.node], *slots))
        return steps

    def run(self, constants: list[Array], inputs: Inputs, out: Array) -> bool:
        """Fill `out`, and say whether a watched operation was at its kink."""
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = _Workspace(self._fixed, self._scratch)
        arrays = workspace.arrays
        if workspace.constants is not constants:
            workspace.constants = constants
            for slot, values in zip(self._constants, constants, strict=True):
                arrays[slot] = values
        for slot, which in self._inputs:
            arrays[slot] = inputs[which]
        arrays[self._output] = out
        for step in self._steps:
            step(workspace)
        arrays[self._output] = None
        fired = workspace.fired[0] != 0
        if fired:
            workspace.fired[0] = 0
        self._idle.append(workspace)
        return fired


def _run_batch(batch: Callable[[int], None], workspace: _Workspace) -> None:
    batch(workspace.address)


def _run_shared(code: Any, share: Any, loop: int, runs: int, workspace: _Workspace) -> None:
    threads.run_shared(share, loop, runs, workspace.address, (code, workspace))


def _run_numpy(evaluate: Any, result: int, operands: list[int], workspace: _Workspace) -> None:
    arrays = workspace.arrays
    arrays[result] = None  # so that its memory is free to be used again
    with np.errstate(all="ignore"):
        arrays[result] = np.ascontiguousarray(evaluate(*[arrays[slot] for slot in operands]))


def _watch(test: Test, result: int, operands: list[int], workspace: _Workspace) -> None:
    arrays = workspace.arrays
    if test(arrays[result], *[arrays[slot] for slot in operands]).any():
        workspace.fired[0] = 1


def _is_shared(layout: Layout) -> bool:
    loop = layout.loop
    work = loop.size, len(layout.loads), len(loop.stores), len(loop.body)
    return layout.is_exclusive and len(layout.runs) > 1 and costs.is_worth_sharing(*work)


def _with_zeroing(layouts: list[Layout]) -> list[Layout]:
    """The loops of one scatter, after one that zeroes whatever none of them assigns."""
    first = layouts[0].loop
    target = first.target
    assert target is not None
    written, assigned = np.zeros((2, target.size + 1), dtype=bool)
    for layout in layouts:
        layout.claim(written, assigned)
    rest = np.flatnonzero(~assigned[:-1])
    if not rest.size:
        return layouts
    index = Index.range(target.size) if 4 * rest.size > target.size else Index.of(rest)
    zero = target.graph.literal(0), Index.range(1)
    return [Layout(Loop(index.size, first.stage, target, [(target, index, zero)])), *layouts]


def _aligned(size: int) -> Array:
    memory = np.empty(size + 7)
    return memory[-memory.ctypes.data % 64 // 8 :][:size]
