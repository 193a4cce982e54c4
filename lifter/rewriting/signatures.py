"""Parameter lists of the generated functions."""

from collections.abc import Sequence

import libcst as cst

from lifter.analysis.syntax import is_name


def with_unknowns(parameters: cst.Parameters, x: str, names: Sequence[str]) -> cst.Parameters:
    """Add the names after x. They get a default only where Python's grammar demands one."""
    for group in ("posonly_params", "params", "kwonly_params"):
        listed: list[cst.Param] = list(getattr(parameters, group))
        position = next((i for i, p in enumerate(listed) if is_name(p.name, x)), None)
        if position is None:
            continue
        own = listed[position]
        needs_default = own.default is not None and group != "kwonly_params"
        added = [_parameter(name, "None" if needs_default else None) for name in names]
        # The last new parameter ends the line as x did, so comments and line breaks stay put.
        added[-1] = added[-1].with_changes(
            comma=own.comma, whitespace_after_param=own.whitespace_after_param
        )
        own = own.with_changes(
            comma=cst.MaybeSentinel.DEFAULT, whitespace_after_param=cst.SimpleWhitespace("")
        )
        listed[position : position + 1] = [own, *added]
        return parameters.with_changes(**{group: listed})
    raise AssertionError(f"{x} was checked to be a named parameter")


def forwarding(parameters: cst.Parameters) -> tuple[str, str]:
    """For a function nested in one with these parameters: its own, and a call that passes them."""

    def declared(parameter: cst.Param) -> str:
        name = parameter.name.value
        return f"{name}={name}" if parameter.default else name

    own = [declared(p) for p in parameters.posonly_params] + ["/"] * bool(parameters.posonly_params)
    own += [declared(p) for p in parameters.params]
    call = [p.name.value for p in (*parameters.posonly_params, *parameters.params)]
    if isinstance(parameters.star_arg, cst.Param):
        own.append(f"*{parameters.star_arg.name.value}")
        call.append(own[-1])
    elif parameters.kwonly_params:
        own.append("*")
    own += [declared(p) for p in parameters.kwonly_params]
    call += [f"{p.name.value}={p.name.value}" for p in parameters.kwonly_params]
    if parameters.star_kwarg:
        own.append(f"**{parameters.star_kwarg.name.value}")
        call.append(own[-1])
    return ", ".join(own), ", ".join(call)


def _parameter(name: str, default: str | None) -> cst.Param:
    if default is None:
        return cst.Param(cst.Name(name))
    tight = cst.AssignEqual(cst.SimpleWhitespace(""), cst.SimpleWhitespace(""))
    return cst.Param(cst.Name(name), equal=tight, default=cst.Name(default))
