"""What each step does to one lifted name."""

from collections.abc import Iterator
from enum import Enum, auto

import libcst as cst

from lifter.analysis import library
from lifter.analysis.definition import Definition
from lifter.analysis.effects import How, Write
from lifter.analysis.steps import Step, flattened
from lifter.analysis.syntax import descendants, is_name, root


class LoopRole(Enum):
    """What a loop that writes the name does to it. docs/lifting.md has the table of cases."""

    BUILDS = auto()  # a total, or an array that it fills without reading
    FILLS_AND_READS = auto()
    REASSIGNS = auto()


class Variable:
    def __init__(self, name: str, body: list[Step], definition: Definition) -> None:
        self.name, self.definition = name, definition
        steps = list(flattened(body))
        writes = [write for step in steps for write in step.effects.writes]
        self.own_writes = [w for w in writes if w.name == name and w.how is not How.PASS]
        # Writing through a named view is one more step in building the array.
        self.names = {name} | {w.name for w in writes if self._is_written_view(w, writes)}
        makers = {self._maker(write) for write in self.own_writes}
        self.is_uninitialized = bool(makers & library.UNINITIALIZED)
        self.is_buffer = bool(makers & (library.BUFFERS | {"list"})) or any(
            write.how is How.STORE for write in self.own_writes
        )
        self._writes: dict[Step, list[Write]] = {}
        read_later = False
        for step in reversed(steps):
            # A helper that is the last to see a buffer is reading it, not filling it.
            self._writes[step] = [
                write
                for write in step.effects.writes
                if write.name in self.names
                and (write.how is not How.PASS or (self.is_buffer and read_later))
                and (write.how is not How.BIND or write.name == name)
            ]
            read_later |= self.read_count(step) > 0

    def writes(self, step: Step) -> list[Write]:
        """The writes of the statement itself, without those of its blocks."""
        return self._writes[step]

    def writes_within(self, step: Step) -> list[Write]:
        return [write for inner in flattened([step]) for write in self._writes[inner]]

    def is_written_by(self, step: Step) -> bool:
        """Whether the step surely gives the name a new value, somewhere within it."""
        return any(w.how is not How.PASS and not clears(w) for w in self.writes_within(step))

    def read_count(self, step: Step) -> int:
        if any(
            w.how is How.BIND and w.name in self.names - {self.name} for w in step.effects.writes
        ):
            return 0
        return sum(step.effects.reads[name] for name in self.names)

    def loop(self, step: Step) -> LoopRole:
        inside = list(flattened(step.blocks[0]))
        if isinstance(step.node, cst.While):
            inside.append(step)
        if all(self._only_builds(inner) for inner in inside):
            return LoopRole.BUILDS
        writes = [write for inner in inside for write in self._writes[inner]]
        in_place = all(write.how not in (How.BIND, How.UPDATE, How.DELETE) for write in writes)
        if in_place and any(self.stores_item(write) for write in writes):
            return LoopRole.FILLS_AND_READS
        return LoopRole.REASSIGNS

    def is_carried(self, loop: Step) -> bool:
        """Whether the loop starts from the value that the name had before it."""
        for step in loop.blocks[0]:
            if any(self.read_count(inner) for inner in flattened([step])):
                return True
            if writes := self.writes_within(step):
                return bool(step.blocks) or writes[0].how is not How.BIND
        return True

    def stores_item(self, write: Write) -> bool:
        is_item = write.how is How.STORE and isinstance(write.target, cst.Subscript)
        return is_item or (write.how is How.APPEND and isinstance(write.target, cst.Name))

    def _only_builds(self, step: Step) -> bool:
        """Whether the step leaves the name alone, adds to it, or fills it without reading it."""
        reads, writes = self.read_count(step), self._writes[step]
        if not writes:
            return reads == 0
        write = writes[0]
        match write.how:
            case How.BIND:
                is_sum = any(is_name(term, self.name) for term in _added_terms(write.value))
                return is_sum and reads == 1 and not (write.walrus or write.unpacked)
            case How.UPDATE if write.name == self.name:
                return reads == 0 and isinstance(write.operator, cst.AddAssign | cst.SubtractAssign)
            case How.STORE if write.value is not None:
                return reads == sum(n.deep_equals(write.target) for n in descendants(write.value))
            case How.CHANGE | How.PASS:
                return True
        return reads == 0 and write.how is not How.DELETE

    def _maker(self, write: Write) -> str:
        if write.how is How.BIND and isinstance(write.value, cst.Call):
            return self.definition.qualified(write.value.func)
        return "list" if isinstance(write.value, cst.List) and not write.value.elements else ""

    def _is_written_view(self, write: Write, writes: list[Write]) -> bool:
        if write.how not in (How.STORE, How.UPDATE, How.CHANGE) or write.name == self.name:
            return False
        sources = [w.value for w in writes if w.name == write.name and w.how is How.BIND]
        # `t = s[i]; t += 1` most likely copies a number, where `t = s[1:]` is a view.
        return bool(sources) and all(
            self._views(source, surely=write.how is How.UPDATE) for source in sources
        )

    def _views(self, node: cst.BaseExpression | None, surely: bool) -> bool:
        if isinstance(node, cst.Call) and isinstance(node.func, cst.Attribute):
            is_view = node.func.attr.value in library.VIEW_METHODS - {"astype", "conj"}
            return is_view and self._views(node.func.value, surely=False)
        if node is None or not is_name(root(node), self.name):
            return False
        return not surely or any(isinstance(inner, cst.Slice) for inner in descendants(node))


def clears(write: Write) -> bool:
    """Whether the write leaves nothing to lift, as `del s` and `s = None` do."""
    return write.how is How.DELETE or (write.how is How.BIND and is_name(write.value, "None"))


def _added_terms(node: cst.BaseExpression | None) -> Iterator[cst.BaseExpression | None]:
    while isinstance(node, cst.BinaryOperation) and isinstance(
        node.operator, cst.Add | cst.Subtract
    ):
        if isinstance(node.operator, cst.Add):
            yield from _added_terms(node.right)
        node = node.left
    yield node
