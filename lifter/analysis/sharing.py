"""Follow storage through the function, to learn what happens to a value after it is lifted.

An unknown is a new object. If the function goes on to change it, it must be a copy of the
caller's. If it goes on to change storage that the old value shared with another name, the unknown
must be written into that storage, or the two names would part.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace

import libcst as cst

from lifter.analysis.definition import Definition
from lifter.analysis.effects import How, Write
from lifter.analysis.paths import LiftPoint
from lifter.analysis.steps import Flow, Place, Step
from lifter.analysis.values import Buffer, Evaluator, Value, ValueKind, outside


@dataclass
class Fate:
    """What is known of the value at one site."""

    kind: ValueKind = ValueKind.OTHER
    may_change: bool = False
    changes_shared: bool = False  # it shares storage with another name, and that is changed
    changes_shared_item: bool = False  # likewise for an item of a list or tuple
    is_shared: bool = False
    views_x: bool = False


@dataclass(frozen=True)
class _Watch:
    """A made-up variable that refers to a lifted value's memory, and sets `flag` on a write."""

    site: LiftPoint
    flag: str


Names = dict[object, Value]


def follow_storage(
    definition: Definition, body: list[Step], sites: Iterable[tuple[str, LiftPoint]], x: str
) -> dict[LiftPoint, Fate]:
    follower = _Follower(definition, sites, x)
    follower.block(body, {x: outside(x, ValueKind.NUMERIC)})
    return follower.fates


def _joined(first: Names, *others: Names) -> Names:
    result = dict(first)
    for other in others:
        for name, value in other.items():
            result[name] = result[name].join(value) if name in result else value
    return result


def _certain(storages: Iterable[Buffer]) -> frozenset[Buffer]:
    """The buffers to treat as shared, once a call that may return a view is assumed to do so.

    A buffer of the caller's that is only guessed at is left out: the rewritten function would write
    the unknown into it.
    """
    kept = (s for s in storages if not (s.guessed and isinstance(s.origin, str)))
    return frozenset(storage._replace(guessed=False) for storage in kept)


class _Follower:
    def __init__(
        self, definition: Definition, sites: Iterable[tuple[str, LiftPoint]], x: str
    ) -> None:
        self.definition, self.x = definition, x
        self.sites: dict[Place, list[tuple[str, LiftPoint]]] = defaultdict(list)
        self.fates: dict[LiftPoint, Fate] = {}
        for name, site in sites:
            self.sites[site.place].append((name, site))
            self.fates[site] = Fate()
        self.jumps: list[Names] = []  # the states at `break` and `continue`
        self.interruptions: list[Names] | None = None  # the states inside a `try`
        self.made: set[cst.CSTNode] = set()

    def block(self, steps: list[Step], names: Names) -> Names:
        for step in steps:
            if step.is_statement:
                self.arrive(step.before, names)
            names = self.step(step, names)
            self.arrive(step.after, names)
            if self.interruptions is not None:
                self.interruptions.append(dict(names))
        return names

    def step(self, step: Step, names: Names) -> Names:
        self.apply(step, names)
        if step.flow in (Flow.BREAK, Flow.CONTINUE):
            self.jumps.append(dict(names))
        elif step.flow is Flow.LOOP:
            outer, self.jumps = self.jumps, []
            while True:
                after = self.block(step.blocks[0], dict(names))
                self.apply(step, after)
                if (after := _joined(names, after, *self.jumps)) == names:
                    break
                names = after
            self.jumps = outer
        elif step.flow is Flow.TRY:
            enclosing, self.interruptions = self.interruptions, [dict(names)]
            names = self.block(step.blocks[0], names)
            caught = _joined(*self.interruptions)
            self.interruptions = None if enclosing is None else [*enclosing, caught]
            names = _joined(names, *(self.block(b, dict(caught)) for b in step.blocks[1:]))
        elif step.blocks:
            names = _joined(*(self.block(block, dict(names)) for block in step.blocks))
        return _joined(names, self.block(step.tail, dict(names))) if step.tail else names

    def apply(self, step: Step, names: Names) -> None:
        writes = step.effects.writes
        for write in writes:
            if write.walrus:
                self.assign([write], names)
                self.arrive(Place(write.walrus, "walrus"), names)
        for call in step.effects.opaque_calls:
            self.expose(call, names)
        self.assign([write for write in writes if not write.walrus], names)

    def assign(self, writes: list[Write], names: Names) -> None:
        for write in writes:
            self.age(write.value or write.target, names)
        # In `a, b = b, a` every value is read before any name is bound.
        values = [self.evaluate(write.value or write.target, names) for write in writes]
        for write, value in zip(writes, values, strict=True):
            value = value.item() if write.unpacked else value
            if write.how is How.BIND:
                names[write.name] = replace(
                    value, own=value.own or frozenset([Buffer(write.target)])
                )
            elif write.how is not How.DELETE:
                self.change(write, value, names)

    def evaluate(self, node: cst.CSTNode, names: Names) -> Value:
        return Evaluator(self.definition, names, node).value(node)

    def age(self, origin: cst.CSTNode, names: Names) -> None:
        """Mark what `origin` made as from an earlier pass, so that a new value shares nothing."""
        if origin not in self.made:
            self.made.add(origin)
            return

        def aged(storages: frozenset[Buffer]) -> frozenset[Buffer]:
            return frozenset(
                s._replace(earlier=True) if s.origin is origin else s for s in storages
            )

        for name, value in names.items():
            if any(storage.origin is origin for storage in value.reachable):
                names[name] = Value(value.kind, aged(value.own), aged(value.held))

    def change(self, write: Write, value: Value, names: Names) -> None:
        whole = names.get(write.name) or outside(write.name)
        target = write.target
        if write.how is How.STORE and isinstance(target, cst.Subscript | cst.Attribute):
            changed = self.evaluate(target.value, names).own
            if isinstance(target, cst.Attribute) and whole.kind is not ValueKind.NUMERIC:
                changed = frozenset()  # `self.a = ...` changes no array
            if write.operator:
                changed |= self.evaluate(target, names).own
        else:
            reached = self.evaluate(target, names)
            changed = reached.reachable if write.how is How.PASS else reached.own
        self.raise_flags(changed, names, "may_change", "changes_shared", "changes_shared_item")

        if whole.kind is not ValueKind.NUMERIC and (
            write.how is not How.STORE or not write.operator
        ):
            items = [self.evaluate(node, names) for node in _arguments(write)]
            if write.how is How.STORE or whole.kind in (ValueKind.LIST, ValueKind.TUPLE):
                items.append(
                    value if write.how is How.STORE else Value(ValueKind.OTHER, value.held)
                )
            held = whole.held.union(*(item.reachable for item in items))
            kind = whole.kind.holding(item.kind for item in items)
            names[write.name] = Value(kind, whole.own, held)

    def expose(self, call: cst.Call, names: Names) -> None:
        """A helper may change whatever it is given."""
        given = [call.func, *(argument.value for argument in call.args)]
        reached = [self.evaluate(node, names).reachable for node in given]
        self.raise_flags(frozenset().union(*reached), names, "may_change")

    def raise_flags(self, storages: frozenset[Buffer], names: Names, *flags: str) -> None:
        changed = _certain(storages)
        for watch, value in names.items():
            if isinstance(watch, _Watch) and watch.flag in flags and changed & value.own:
                setattr(self.fates[watch.site], watch.flag, True)

    def arrive(self, place: Place, names: Names) -> None:
        for name, site in self.sites.get(place, ()):
            name = site.item.name if site.item else name
            value = names.get(name) or outside(name)
            if site.item:
                is_array = value.kind is ValueKind.NUMERIC
                kind = ValueKind.NUMERIC if is_array else self.stored_kind(site.item, names)
                value = Value(kind, value.held)
            others = (v for key, v in names.items() if isinstance(key, str) and key != name)
            shared = _certain(storage for other in others for storage in other.reachable)
            shared |= {s for s in _certain(value.reachable) if isinstance(s.origin, str)}
            fate = self.fates[site]
            fate.kind = fate.kind.join(value.kind)
            fate.is_shared |= bool(_certain(value.own) & shared)
            fate.views_x |= Buffer(self.x) in value.own and name != self.x
            for flag, storages in [
                ("may_change", _certain(value.reachable)),
                ("changes_shared", _certain(value.own) & shared),
                ("changes_shared_item", _certain(value.held - value.own) & shared),
            ]:
                watch = _Watch(site, flag)
                earlier = names[watch].own if watch in names else frozenset()
                names[watch] = Value(ValueKind.OTHER, storages | earlier)

    def stored_kind(self, write: Write, names: Names) -> ValueKind:
        if write.unpacked or write.value is None:
            return ValueKind.UNKNOWN
        stored = _arguments(write)[0] if write.how is How.APPEND else write.value
        return self.evaluate(stored, names).kind


def _arguments(write: Write) -> list[cst.BaseExpression]:
    """What a call such as `s.append(value)` puts in its container."""
    if write.how in (How.APPEND, How.CHANGE) and isinstance(write.value, cst.Call):
        return [argument.value for argument in write.value.args]
    return []
