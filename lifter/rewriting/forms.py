"""What each of the three outputs writes at a site, at its start, and at a `return`."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import libcst as cst

from lifter.analysis.paths import LiftPoint
from lifter.analysis.plan import Lift, LiftingPlan
from lifter.analysis.sharing import Fate
from lifter.analysis.values import ValueKind
from lifter.rewriting.names import Namer
from lifter.rewriting.recurrences import running_sum_equation


class Line(NamedTuple):
    """`target = value`, or a bare `value`. As text, it can be a statement or a walrus."""

    target: str | None
    value: str


class Overwrite(NamedTuple):
    """`target = value`, written into the target's own storage if `is_array` holds."""

    target: str
    value: str
    is_array: str


@dataclass(frozen=True)
class Spot:
    """A site, with the text that stands for its value."""

    lift: Lift
    site: LiftPoint
    value: str
    saved: Mapping[cst.CSTNode, str]

    @property
    def fate(self) -> Fate:
        return self.lift.sites[self.site]


class Form(ABC):
    suffix = ""
    takes_unknowns = False
    writes_equations = True

    def __init__(self, plan: LiftingPlan, is_wrapped: bool = False) -> None:
        self.plan, self.is_wrapped = plan, is_wrapped
        self.names = Namer(plan.definition)

    @abstractmethod
    def at_site(self, spot: Spot) -> list[Line | Overwrite]: ...

    def opening(self, lift: Lift) -> list[Line]:
        return []

    def collector(self, lift: Lift) -> str | None:
        """The variable in which the sites leave what the function returns."""
        return None

    def result(self, value: str) -> str | None:
        """What to return in place of `value`."""
        return None

    def fuses(self, lift: Lift) -> bool:
        """Whether the author's assignment itself turns into the equation."""
        return False

    def copy(self, value: str, fate: Fate) -> str:
        """Multiplying by one copies a number, a list or any library's array, with no import."""
        if fate.kind not in (ValueKind.LIST, ValueKind.TUPLE, ValueKind.OPAQUE):
            return f"1 * {value}"
        item = self.names("item")
        items = f"[1 * {item} for {item} in {value}]"
        if fate.kind is ValueKind.OPAQUE:  # a named tuple must keep its fields
            builtin = self.names.builtin
            remake = f'{builtin("getattr")}({value}, "_make", {builtin("type")}({value}))'
            return self.by_type(value, f"{remake}({items})", f"1 * {value}")
        return items if fate.kind is ValueKind.LIST else f"{self.names.builtin('tuple')}({items})"

    def difference(self, unknown: str, value: str, fate: Fate) -> str:
        plain, np = f"{unknown} - {value}", self.names.existing_numpy()
        if fate.kind is ValueKind.SEQUENCE and np:
            return f"{np}.subtract({unknown}, {value})"
        if fate.kind not in (ValueKind.LIST, ValueKind.TUPLE, ValueKind.SEQUENCE, ValueKind.OPAQUE):
            return plain
        new, old = self.names("given"), self.names("computed")
        pairs = f"{self.names.builtin('zip')}({unknown}, {value})"
        may_nest = fate.kind is ValueKind.OPAQUE and np
        each = f"{np}.subtract({new}, {old})" if may_nest else f"{new} - {old}"
        items = f"[{each} for {new}, {old} in {pairs}]"
        return self.by_type(value, items, plain) if fate.kind is ValueKind.OPAQUE else items

    def by_type(self, value: str, for_sequence: str, otherwise: str) -> str:
        builtin = self.names.builtin
        test = f"{builtin('isinstance')}({value}, ({builtin('list')}, {builtin('tuple')}))"
        return f"(\n\t{for_sequence}\n\tif {test}\n\telse {otherwise}\n)"

    def equation(self, spot: Spot, unknown: str) -> str:
        found = spot.site.running_sum
        if found is None:
            return self.difference(unknown, spot.value, spot.fate)
        np = found.numpy or self.names.numpy()
        return running_sum_equation(found, unknown, spot.value, np, spot.saved)

    def take(self, spot: Spot, unknown: str) -> Line | Overwrite:
        """Put the unknown in the value's place."""
        if not spot.fate.changes_shared:
            return Line(spot.value, unknown)
        builtin = self.names.builtin
        is_list = f"{builtin('isinstance')}({spot.value}, {builtin('list')})"
        is_array = f'{builtin("getattr")}({spot.value}, "ndim", 0)'
        return Overwrite(
            spot.value,
            unknown,
            is_array if spot.fate.kind is ValueKind.NUMERIC else f"{is_array} or {is_list}",
        )


def _appending(collector: str, value: str) -> Line:
    bare = value[1:-1] if value.startswith("(\n") else value
    return Line(None, f"{collector}.append({bare})")


class LiftedForm(Form):
    """Takes the unknowns after x, and returns their equations after F."""

    suffix = "_lifted"
    takes_unknowns = True

    def fuses(self, lift: Lift) -> bool:
        is_read_once = all(fate.kind is not ValueKind.OPAQUE for fate in lift.sites.values())
        return lift.is_direct and is_read_once and not self.is_wrapped

    def collector(self, lift: Lift) -> str:
        return self.names.of(lift, "equation")

    def given(self, lift: Lift) -> str:
        return lift.name if self.fuses(lift) else self.names.of(lift, "unknown")

    def opening(self, lift: Lift) -> list[Line]:
        given, parameter = self.given(lift), self.names.parameter(lift)
        lines = [Line(given, parameter)] if given != parameter else []
        if lift.repeated:
            lines.append(Line(self.collector(lift), "[]"))
        elif not lift.always_reached or self.is_wrapped:
            may_be_list = any(fate.kind is not ValueKind.NUMERIC for fate in lift.sites.values())
            lines.append(
                Line(self.collector(lift), f"1 * {given}" if may_be_list else f"{given} - 0")
            )
        return lines

    def at_site(self, spot: Spot) -> list[Line | Overwrite]:
        lift, fate = spot.lift, spot.fate
        unknown, equations = self.given(lift), self.collector(lift)
        lines: list[Line | Overwrite]
        if lift.repeated:
            position = f"{self.names.builtin('len')}({equations})"
            current = self.names(f"{lift.name}_unknown")
            lines = [Line(current, f"{unknown}[{position}]")]
            lines.append(_appending(equations, self.equation(spot, unknown := current)))
        else:
            lines = [Line(equations, self.equation(spot, unknown))]
        needs_copy = (
            fate.may_change or fate.changes_shared or fate.kind in (ValueKind.LIST, ValueKind.TUPLE)
        )
        taken = self.copy(unknown, fate) if needs_copy else unknown
        if not self.fuses(lift):
            return [*lines, self.take(spot, taken)]
        return [*lines, Line(unknown, taken)] if needs_copy else lines

    def result(self, value: str) -> str:
        return ", ".join([value, *map(self.collector, self.plan.lifts)])


class Intermediates(Form):
    """Runs as written, and returns the value at each site."""

    suffix = "_intermediates"
    writes_equations = False

    def keeps_its_name(self, lift: Lift) -> bool:
        is_steady = not any(fate.may_change for fate in lift.sites.values())
        return lift.is_direct and lift.always_reached and is_steady and not self.is_wrapped

    def collector(self, lift: Lift) -> str:
        return lift.name if self.keeps_its_name(lift) else self.names.of(lift, "value")

    def opening(self, lift: Lift) -> list[Line]:
        if lift.repeated:
            return [Line(self.collector(lift), "[]")]
        is_set = lift.always_reached and not self.is_wrapped
        return [] if is_set else [Line(self.collector(lift), "0.0")]

    def at_site(self, spot: Spot) -> list[Line | Overwrite]:
        if self.keeps_its_name(spot.lift):
            return []
        needs_copy = spot.fate.may_change or spot.site.item
        value = self.copy(spot.value, spot.fate) if needs_copy else spot.value
        collector = self.collector(spot.lift)
        return [_appending(collector, value) if spot.lift.repeated else Line(collector, value)]

    def result(self, value: str) -> str:
        entries = (f'"{lift.key}": {self.collector(lift)}' for lift in self.plan.lifts)
        return f"{{{', '.join(entries)}}}"


class Marked(Form):
    """Keeps the author's signature and result, and asks the tracer for each unknown."""

    def at_site(self, spot: Spot) -> list[Line | Overwrite]:
        key = f'"{spot.lift.key}"'
        asked = f"{self.names('unknown')}({key}, {spot.value})"
        if spot.site.running_sum is None and not spot.fate.changes_shared:
            return [Line(spot.value, asked)]
        unknown = self.names(f"{spot.lift.name}_unknown")
        lines = [Line(unknown, asked)]
        if spot.site.running_sum:
            equation = self.equation(spot, unknown)
            lines.append(Line(None, f"{self.names('equation')}({key}, {equation})"))
        return [*lines, self.take(spot, unknown)]
