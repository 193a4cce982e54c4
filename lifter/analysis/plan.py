"""The analysis as a whole: check a request to lift, and plan the rewrite."""

import difflib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import libcst as cst

from lifter.analysis.counts import SiteCounter
from lifter.analysis.definition import Definition
from lifter.analysis.dependence import varying_names
from lifter.analysis.effects import How, Scanner, Write
from lifter.analysis.paths import LiftPoint
from lifter.analysis.sharing import Fate, follow_storage
from lifter.analysis.sites import choose_sites
from lifter.analysis.steps import Place, Step, flattened, read_body
from lifter.analysis.syntax import descendants, dotted, is_name, normalized
from lifter.analysis.values import ValueKind, is_used_as_number
from lifter.analysis.variable import Variable
from lifter_runtime.lifts import Wrt


@dataclass(frozen=True, eq=False)
class Lift:
    """The plan for one name."""

    key: str  # as given to `lift`
    name: str  # as spelled in the source
    sites: dict[LiftPoint, Fate]
    repeated: bool
    always_reached: bool
    is_parameter: bool
    # Each site is a plain assignment and nothing else writes the name, so the unknown can
    # take the name over.
    is_direct: bool


@dataclass(frozen=True)
class LiftingPlan:
    definition: Definition
    lifts: list[Lift]
    x: str  # the parameter that the unknowns follow: of several in `wrt`, the last to be declared
    wrt: str | tuple[str, ...]
    has_receiver: bool
    falls_off_end: bool


def make_plan(definition: Definition, names: Sequence[str], wrt: Wrt) -> LiftingPlan:
    if definition.function.asynchronous:
        raise definition.error(
            f"{definition.name} is a coroutine; lift a plain function that does its arithmetic"
        )
    body, scanner = read_body(definition)
    has_receiver = _has_receiver(definition)
    chosen: Any = wrt if isinstance(wrt, tuple) else (wrt,)
    found = tuple(_find_x(definition, each, has_receiver) for each in chosen)
    x = max(found, key=definition.parameters.index)
    varying = varying_names(body, definition.parameters)
    variables = {key: Variable(normalized(key), body, definition) for key in names}
    for variable in variables.values():
        _check(variable, body, scanner, varying)
    sites = {key: choose_sites(variable, body) for key, variable in variables.items()}
    named_sites = [(variables[key].name, site) for key in names for site in sites[key]]
    fates = follow_storage(definition, body, named_sites, x)
    lifts = [_lift(k, variables[k], {s: fates[s] for s in sites[k]}, body) for k in names]
    named = found if isinstance(wrt, tuple) else x
    falls_off_end = bool(SiteCounter(()).block(body, {0}))
    return LiftingPlan(definition, lifts, x, named, has_receiver, falls_off_end)


def _has_receiver(definition: Definition) -> bool:
    decorators = [dotted(d.decorator) or "" for d in definition.function.decorators]
    if len(definition.parameters) < 2 or any(d.endswith("staticmethod") for d in decorators):
        return False
    return definition.excerpt.in_class or definition.parameters[0] in ("self", "cls")


def _find_x(definition: Definition, wrt: str | int | None, has_receiver: bool) -> str:
    given = definition.function.params
    positional = [normalized(p.name.value) for p in (*given.posonly_params, *given.params)]
    positional = positional[has_receiver:]
    named = positional + [normalized(p.name.value) for p in given.kwonly_params]
    if isinstance(wrt, str) and normalized(wrt) in named:
        return normalized(wrt)
    if isinstance(wrt, int) and -len(positional) <= wrt < len(positional):
        return positional[wrt]
    if wrt is None and named and (positional or not isinstance(given.star_arg, cst.Param)):
        return named[0]
    if wrt is None or not named:
        raise definition.error(
            f"{definition.name} has no named first parameter to hold x; give it one,"
            " or pick one with `wrt=`"
        )
    raise definition.error(
        f"wrt={wrt!r} is not a parameter of {definition.name}; choose from: {', '.join(named)}"
    )


def _check(variable: Variable, body: list[Step], scanner: Scanner, varying: set[str]) -> None:
    name, definition = variable.name, variable.definition
    if declaration := scanner.declared.get(name):
        keyword = "global" if isinstance(declaration, cst.Global) else "nonlocal"
        raise definition.error(
            f"{name} is declared {keyword}, so other code can see and change it;"
            " compute it in a local variable and lift that",
            declaration,
        )
    if target := scanner.rebound_inside.get(name):
        raise definition.error(
            f"an inner function assigns {name} through `nonlocal`; have it return the value",
            target,
        )
    if name not in definition.locals or not variable.own_writes:
        raise definition.error(_unknown_name(variable, body))
    if name not in varying:
        raise definition.error(
            f"{name} doesn't depend on the values of {definition.name}'s arguments, so there is"
            " nothing to lift; lift a quantity that is computed from x",
            variable.own_writes[0].target,
        )


def _unknown_name(variable: Variable, body: list[Step]) -> str:
    name, definition = variable.name, variable.definition
    writes = (write for step in flattened(body) for write in step.effects.writes)
    own = list(dict.fromkeys(write.name for write in writes if write.how is How.BIND))
    if name in definition.parameters:
        message = (
            f"{name} is a parameter of {definition.name}, and only what it assigns can be lifted"
        )
    else:
        message = f"{definition.name} assigns no variable {name!r}"
    if not own:
        return f"{message}; give the quantity a name of its own first"
    message += f"; its names are {', '.join(own)}"
    lowered = {candidate.lower(): candidate for candidate in own}
    closest = difflib.get_close_matches(name.lower(), lowered, n=1, cutoff=0.3)
    return f"{message}. Did you mean {lowered[closest[0]]!r}?" if closest else message


def _lift(key: str, variable: Variable, sites: dict[LiftPoint, Fate], body: list[Step]) -> Lift:
    name, definition = variable.name, variable.definition
    first = variable.own_writes[0].target
    if all(fate.kind is ValueKind.OTHER for fate in sites.values()):
        raise definition.error(
            f"{name} never holds a number or an array of numbers that is used;"
            " lift one of the numeric quantities that it is made from",
            first,
        )
    for site, fate in sites.items():
        if fate.changes_shared_item or (fate.changes_shared and site.place.side == "walrus"):
            raise definition.error(
                f"{name} shares storage with another name, and that is later changed in place;"
                f" give {name} values of its own, with np.array(...)",
                site.place.node,
            )
        if (
            site.running_sum
            and site.running_sum.stored
            and (fate.is_shared or fate.kind is not ValueKind.NUMERIC)
        ):
            site.running_sum = None  # storing the sum may have overwritten its terms
        if fate.kind is ValueKind.UNKNOWN and not is_used_as_number(name, definition.function):
            fate.kind = ValueKind.OPAQUE

    counter = SiteCounter({site.place for site in sites})
    counts = counter.block(body, {0}) | counter.at_returns
    repeated = 2 in counts or any(site.looped for site in sites)
    is_parameter = name in definition.parameters
    plain = {site.place for site, fate in sites.items() if not fate.changes_shared}
    writers = [step for step in flattened(body) if variable.writes(step)]
    is_direct = len(writers) == len(sites) and all(_is_plain(variable, s, plain) for s in writers)
    spelled = next(n for n in descendants(definition.function) if is_name(n, name))
    return Lift(
        key,
        cst.ensure_type(spelled, cst.Name).value,
        sites,
        repeated,
        0 not in counts,
        is_parameter,
        is_direct and not repeated and not is_parameter,
    )


def _is_plain(variable: Variable, step: Step, places: set[Place]) -> bool:
    write: Write = step.effects.writes[0]
    is_assignment = isinstance(step.node, cst.Assign | cst.AnnAssign) and step.is_statement
    binds_only_it = len(step.effects.writes) == 1 and write.how is How.BIND and not write.unpacked
    if not (is_assignment and binds_only_it and step.after in places):
        return False
    is_whole = write.value is getattr(step.node, "value", None)
    return is_whole and not variable.read_count(step)
