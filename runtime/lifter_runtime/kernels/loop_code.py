"""The LLVM text of one loop: `void loop(arrays, first run, last run)`.

`arrays` is the memory of a NumPy object array, whose items are the arrays that loops work on.
"""

from collections.abc import Callable, Mapping
from functools import partial, reduce
from typing import Any

from lifter_runtime.graph import kinks
from lifter_runtime.graph.index import DATA_OFFSET
from lifter_runtime.graph.kinds import Take
from lifter_runtime.graph.nodes import Node
from lifter_runtime.kernels.runs import PREFETCH, Bundle, Layout, Stream
from lifter_runtime.kernels.schedule import Value
from lifter_runtime.kernels.vector_code import EMITTERS, VectorCode, integers

_MAX_SHUFFLED_STEP = 4
ATTRIBUTES = 'nounwind "min-legal-vector-width"="512" "prefer-vector-width"="512"'
FIRED = object()  # stands for the array of one byte that a loop sets when it meets a kink

_TESTS: dict[kinks.Test, Any] = {
    kinks.at_zero: lambda c, y, a, *others: c.compare("oeq", a),
    kinks.at_tie: lambda c, y, a, b: c.compare("oeq", a, b),
    kinks.at_zero_result: lambda c, y, *operands: c.compare("oeq", y),
    kinks.at_true_result: lambda c, y, *operands: c.compare("une", y),
    kinks.at_either_zero: lambda c, y, a, b: c.logic(
        "or", c.compare("oeq", a), c.compare("oeq", b)
    ),
}


class LoopCode(VectorCode):
    def __init__(
        self,
        layout: Layout,
        slot: Callable[[Any], int],
        lanes: int,
        declarations: set[str],
        watched: Mapping[Node, kinks.Test],
    ) -> None:
        super().__init__(lanes, declarations)
        self.layout, self.slot, self.watched = layout, slot, watched
        self.values: dict[Value, str] = {}
        self.memory: dict[int, str] = {}

    def text(self, name: str) -> str:
        layout = self.layout
        self.do(f"define void @{name}(ptr %arrays, i64 %first, i64 %last) {ATTRIBUTES} {{\nentry:")
        widest = max(len(bundle.values) for bundle in layout.bundles)
        self.do(f"%spill = alloca double, i64 {widest * self.lanes}, align 64")
        self.do("%nowhere = alloca double\nstore double 0.0, ptr %nowhere")
        tables = [stream.table for stream in layout.streams.values() if stream.step is None]
        loaded = [node for node, _ in layout.loads if node.literal is None]
        written = [array for bundle in layout.bundles for array in (bundle.target, bundle.table)]
        for array in (layout.runs, *tables, *loaded, *written):
            self._find_memory(array)
        self._compute(lambda at: at.size == 1)
        self.do("br label %run\nrun:\n%r = phi i64 [%first, %entry], [%next_run, %run_done]")
        row = self.let(f"mul i64 %r, {layout.runs.shape[1]}")
        row = self._at(self.memory[self.slot(layout.runs)], row, "i64")
        self.row = [
            self.let(f"load i64, ptr {self._at(row, c, 'i64')}")
            for c in range(layout.runs.shape[1])
        ]
        self.do("br label %pass\npass:\n%i = phi i64 [0, %run], [%next_i, %pass_done]")
        self.do(f"%left = sub i64 {self.row[1]}, %i\n%left32 = trunc i64 %left to i32")
        self.active = self._first(self.lanes, "%left32")
        self._compute(lambda at: at.size > 1)
        self._watch()
        for number, bundle in enumerate(layout.bundles):
            self._store(bundle, f"b{number}")
        self.do(f"br label %pass_done\npass_done:\n%next_i = add i64 %i, {self.lanes}")
        self.branch(f"icmp slt i64 %next_i, {self.row[1]}", "pass", "run_done")
        self.do("run_done:\n%next_run = add i64 %r, 1")
        self.branch("icmp slt i64 %next_run, %last", "run", "done")
        self.do("done:\nret void\n}")
        return "\n".join(self.lines)

    def _find_memory(self, array: Any) -> None:
        slot = self.slot(array)
        if slot not in self.memory:
            owner = self.let(f"load ptr, ptr {self._at('%arrays', slot, 'ptr')}")
            self.memory[slot] = self.let(f"load ptr, ptr {self._at(owner, DATA_OFFSET, 'i8')}")

    def _at(self, pointer: str, place: object, kind: str = "double") -> str:
        return self.let(f"getelementptr {kind}, ptr {pointer}, i64 {place}")

    def _advanced(self, start: str, step: int) -> str:
        return self.let(f"add i64 {start}, {self.let(f'mul i64 %i, {step}')}")

    def _first(self, lanes: int, count: str) -> str:
        """A mask of the first `count` lanes."""
        return self.let(
            f"icmp slt <{lanes} x i32> {integers(range(lanes))}, {self.splat(count, 'i32', lanes)}"
        )

    def _compute(self, wanted: Callable[[Any], bool]) -> None:
        for node, at in self.layout.loads:
            if not wanted(at):
                continue
            if node.literal is not None:
                self.values[node, at] = self.constant(node.literal)
            elif at.size == 1:
                self.values[node, at] = self._load_one(
                    self.memory[self.slot(node)], max(at.bounds[0], 0)
                )
            else:
                self.values[node, at] = self._load(
                    self.memory[self.slot(node)], self.layout.streams[at]
                )
        for (node, at), operands in self.layout.loop.body.items():
            if wanted(at):
                read = [self.values[operand] for operand in operands]
                self.values[node, at] = (
                    read[0] if type(node.kind) is Take else EMITTERS[node.kind](self, *read)
                )

    def _watch(self) -> None:
        """A comparison for each kink, on values that are in registers anyway, and one branch."""
        masks = [
            _TESTS[self.watched[node]](self, *[self.values[v] for v in ((node, at), *operands)])
            for (node, at), operands in self.layout.loop.body.items()
            if node in self.watched
        ]
        if masks:
            mask = self.logic("and", reduce(partial(self.logic, "or"), masks), self.active)
            bits = self.let(f"bitcast {self.mask} {mask} to i{self.lanes}")
            self.branch(f"icmp eq i{self.lanes} {bits}, 0", "watched", "fired")
            self.do("fired:")
            self._find_memory(FIRED)
            self.do(f"store i8 1, ptr {self.memory[self.slot(FIRED)]}\nbr label %watched\nwatched:")

    def _load_one(self, memory: str, place: object) -> str:
        return self.splat(self.let(f"load double, ptr {self._at(memory, place)}"))

    def _load_masked(self, pointer: str, mask: str, lanes: int) -> str:
        vector = f"<{lanes} x double>"
        arguments = (
            ("ptr", pointer),
            ("i32", 8),
            (f"<{lanes} x i1>", mask),
            (vector, "zeroinitializer"),
        )
        return self.intrinsic(vector, f"masked.load.v{lanes}f64.p0", *arguments)

    def _load(self, memory: str, stream: Stream) -> str:
        lanes, step = self.lanes, stream.step
        if step == 0:
            return self._load_one(memory, self.row[stream.column])
        if step is None:
            table = self.memory[self.slot(stream.table)]
            kind = _integer_type(stream.table)
            row = self._at(table, self._advanced(self.row[0], 1), kind)
            return self._gather([self._listed(memory, row, k, kind)[1] for k in range(lanes)])
        memory = self._at(memory, self._advanced(self.row[stream.column], step))
        if step == 1:
            return self._load_masked(memory, self.active, lanes)
        if 1 < step <= _MAX_SHUFFLED_STEP:
            reach = self.let(f"sub i32 {self.let(f'mul i32 %left32, {step}')}, {step - 1}")
            wide = self._load_masked(memory, self._first(step * lanes, reach), step * lanes)
            return self._shuffle(wide, "poison", step * lanes, [step * k for k in range(lanes)])
        # Lanes past the end of the run read its first element again.
        inside = [self.let(f"icmp sgt i64 %left, {lane}") for lane in range(lanes)]
        places = [self.let(f"select i1 {c}, i64 {step * k}, i64 0") for k, c in enumerate(inside)]
        return self._gather([self._at(memory, place) for place in places])

    def _gather(self, pointers: list[str]) -> str:
        """One load for each lane, which most processors do faster than their gather instruction."""
        vector = "poison"
        for lane, pointer in enumerate(pointers):
            value = self.let(f"load double, ptr {pointer}")
            vector = self.let(f"insertelement {self.vector} {vector}, double {value}, i64 {lane}")
        return vector

    def _shuffle(self, a: str, b: str, lanes: int, picks: list[Any]) -> str:
        vector = f"<{lanes} x double>"
        return self.let(
            f"shufflevector {vector} {a}, {vector} {b}, <{len(picks)} x i32> {integers(picks)}"
        )

    def _store(self, bundle: Bundle, label: str) -> None:
        start = self.row[bundle.column]
        is_mixed = bundle.regular.any() and bundle.table.size
        if is_mixed:
            self.branch(f"icmp sge i64 {start}, 0", f"{label}_regular", f"{label}_listed")
            self.do(f"{label}_regular:")
        if bundle.regular.any():
            self._store_regular(bundle, start, label)
        if is_mixed:
            self.do(f"br label %{label}_end\n{label}_listed:")
        if bundle.table.size:
            self._store_listed(bundle, start, label)
        self.do(f"br label %{label}_end\n{label}_end:")

    def _store_regular(self, bundle: Bundle, start: str, label: str) -> None:
        lanes, step = self.lanes, bundle.step
        slots: dict[int, str] = {}
        for offset, value in zip(bundle.offsets, bundle.values, strict=True):
            vector = self.values[value]
            slots[offset] = (
                self.arithmetic("fadd", slots[offset], vector) if offset in slots else vector
            )
        first = self._at(self.memory[self.slot(bundle.target)], self._advanced(start, step))
        pieces = []
        for piece in range(step):
            sources = [divmod(piece * lanes + lane, step) for lane in range(lanes)]
            if any(offset in slots for _, offset in sources):
                pieces.append(
                    (self._at(first, piece * lanes), self._interleave(slots, sources), sources)
                )
        if bundle.assigns_regular and len(slots) == step:
            self.branch(f"icmp sge i64 %left, {lanes}", f"{label}_whole", f"{label}_part")
            self.do(f"{label}_whole:")
            for pointer, vector, _ in pieces:
                self._store_whole(vector, pointer)
            self.do(f"br label %{label}_end\n{label}_part:")
        left = self.splat("%left32", "i32")
        for pointer, vector, sources in pieces:
            passes = integers([number if offset in slots else 2**30 for number, offset in sources])
            mask = self.let(f"icmp slt <{lanes} x i32> {passes}, {left}")
            if not bundle.assigns_regular:
                vector = self.arithmetic("fadd", self._load_masked(pointer, mask, lanes), vector)
            arguments = (self.vector, vector), ("ptr", pointer), ("i32", 8), (self.mask, mask)
            self.intrinsic("void", f"masked.store.v{lanes}f64.p0", *arguments)

    def _store_whole(self, vector: str, pointer: str) -> None:
        self.do(f"store {self.vector} {vector}, ptr {pointer}, align 8")

    def _interleave(self, slots: dict[int, str], sources: list[tuple[int, int]]) -> str:
        """One vector of output, whose lanes come from the given (lane, slot) pairs."""
        lanes, result = self.lanes, "zeroinitializer"
        for name in dict.fromkeys(slots[offset] for _, offset in sources if offset in slots):
            picks = [
                lanes + number if slots.get(offset) == name else lane
                for lane, (number, offset) in enumerate(sources)
            ]
            result = self._shuffle(result, name, lanes, picks)
        return result

    def _listed(self, memory: str, row: str, number: int, kind: str) -> tuple[str, str]:
        """A position from a table, and the pointer to it."""
        place = self.let(f"load {kind}, ptr {self._at(row, number, kind)}")
        if kind != "i64":
            place = self.let(f"sext {kind} {place} to i64")
        return place, self._at(memory, place)

    def _store_listed(self, bundle: Bundle, start: str, label: str) -> None:
        lanes, count, kind = self.lanes, len(bundle.values), _integer_type(bundle.table)
        for number, value in enumerate(bundle.values):
            self._store_whole(self.values[value], self._at("%spill", number * lanes))
        first_row = self._advanced(self.let(f"sub i64 -1, {start}"), 1)
        self.do(f"br label %{label}_head\n{label}_head:\nbr label %{label}_lane\n{label}_lane:")
        lane = f"%{label}_l"
        self.do(f"{lane} = phi i64 [0, %{label}_head], [{lane}_next, %{label}_lane]")
        row = self.let(f"mul i64 {self.let(f'add i64 {first_row}, {lane}')}, {count}")
        row, spilled = (
            self._at(self.memory[self.slot(bundle.table)], row, kind),
            self._at("%spill", lane),
        )
        target = self.memory[self.slot(bundle.target)]
        has_absent = [index.has_absent for index in bundle.indices]
        for number in range(count):
            if not bundle.regular.any():
                ahead = self._listed(target, row, number + PREFETCH * count, kind)[1]
                self.intrinsic(
                    "void", "prefetch.p0", ("ptr", ahead), ("i32", 1), ("i32", 3), ("i32", 1)
                )
            place, pointer = self._listed(target, row, number, kind)
            if has_absent[number]:
                pointer = self.let(
                    f"select i1 {self.let(f'icmp sge i64 {place}, 0')}, ptr {pointer}, ptr %nowhere"
                )
            total = self.let(f"load double, ptr {self._at(spilled, number * lanes)}")
            if not bundle.assigns_irregular:
                total = self.let(f"fadd double {self.let(f'load double, ptr {pointer}')}, {total}")
            self.do(f"store double {total}, ptr {pointer}")
        self.do(f"{lane}_next = add i64 {lane}, 1")
        limit = self.intrinsic("i64", "smin.i64", ("i64", "%left"), ("i64", lanes))
        self.branch(f"icmp slt i64 {lane}_next, {limit}", f"{label}_lane", f"{label}_after")
        self.do(f"{label}_after:")


def _integer_type(table: Any) -> str:
    return f"i{8 * table.itemsize}"
