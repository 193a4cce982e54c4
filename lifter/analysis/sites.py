"""Choose the places where a name becomes an unknown.

Swapping a value for an equal unknown is right at any place where the name is bound, so these
choices decide only how sparse the result is. The walk keeps the place of the latest write
pending: a read settles it as a site, and another write replaces it.
"""

from dataclasses import replace

import libcst as cst

from lifter.analysis.effects import How
from lifter.analysis.paths import LiftPoint, Outlook, Path
from lifter.analysis.running_sums import find_running_sum
from lifter.analysis.steps import Flow, Place, Step, flattened
from lifter.analysis.variable import LoopRole, Variable, clears


def choose_sites(variable: Variable, body: list[Step]) -> list[LiftPoint]:
    path = Path(bound=variable.name in variable.definition.parameters)
    _Walk(variable).block(body, path, Outlook())
    sites = path.all_sites()
    compounds = {step.after: step for step in flattened(body) if step.blocks}
    for site in sites:
        inside = flattened([compounds[site.place]] if site.place in compounds else [])
        site.last_write = next((s.node for s in reversed([*inside]) if variable.writes(s)), None)
    return sites


class _Walk:
    def __init__(self, variable: Variable) -> None:
        self.variable = variable

    def block(self, steps: list[Step], path: Path, outlook: Outlook) -> None:
        outlooks, ahead = [], outlook
        for step in reversed(steps):
            outlooks.append(ahead)
            if self.variable.is_written_by(step):
                unfinished = outlook.unfinished or outlook.looped or self.continues_value(step)
                ahead = Outlook(outlook.looped, True, unfinished)
        for position, (step, ahead) in enumerate(zip(steps, reversed(outlooks), strict=True)):
            if path.ended:
                break
            self.statement(steps, position, path, ahead)
            if step.flow in (Flow.BRANCH, Flow.TRY):
                self.branches(step, path, ahead)
            elif step.flow is Flow.LOOP:
                self.loop(step, path, ahead)
            elif step.flow is Flow.WITH:
                self.block(step.blocks[0], path, ahead)
            elif step.flow is not Flow.PLAIN:
                self.jump(step, path)

    def continues_value(self, step: Step) -> bool:
        """Whether this step only goes on building the value, as after `s = 0` or `np.empty`."""
        variable = self.variable
        writes = variable.writes_within(step)
        if variable.is_uninitialized and all(w.how is not How.BIND for w in writes):
            return True
        for inner in flattened([step]):
            if variable.writes(inner):
                return variable.writes(inner)[0].looped
            if inner.flow is Flow.LOOP and variable.is_written_by(inner):
                return variable.loop(inner) is not LoopRole.BUILDS and variable.is_carried(inner)
        return False

    def statement(self, steps: list[Step], position: int, path: Path, outlook: Outlook) -> None:
        """Apply the step's own effects, which for a compound statement are its header's."""
        variable, step = self.variable, steps[position]
        writes = [w for w in variable.writes(step) if w.how is not How.PASS or path.pending]
        if step.flow is not Flow.PLAIN:
            writes = [write for write in writes if write.walrus]
        # The test in `if s > cap: s = cap` is part of building s.
        decides_own_value = step.flow is Flow.BRANCH and any(
            variable.is_written_by(inner) for block in step.blocks for inner in block
        )
        if not writes and variable.read_count(step) and not (decides_own_value or _is_check(step)):
            path.use(outlook)
        for write in writes:
            if clears(write):
                path.settle()
                path.bound, path.wrote = False, True
            elif write.walrus:
                looped = outlook.looped or write.looped
                path.write(LiftPoint(Place(write.walrus, "walrus"), looped=looped))
                path.bound |= not write.optional
                if write.optional or not decides_own_value:
                    path.settle()
            elif path.bound or write.name == variable.name:
                found = find_running_sum(variable, steps, position)
                path.write(LiftPoint(step.after, running_sum=found, looped=outlook.looped))
                path.bound = True

    def jump(self, step: Step, path: Path) -> None:
        pending = path.pending
        if step.flow is Flow.CONTINUE and path.idle and path.bound:
            path.sites.append(LiftPoint(step.before, looped=True))  # every pass leaves a value
        elif pending and (not pending.inherited or pending.used or pending.site.looped):
            path.settle()
        path.pending, path.ended = None, True

    def loop(self, step: Step, path: Path, outlook: Outlook) -> None:
        variable, body = self.variable, list(flattened(step.blocks[0]))
        writes = [w for inner in body for w in variable.writes(inner)]
        if not any(write.how is not How.PASS or path.pending for write in writes):
            if any(variable.read_count(inner) for inner in body):
                path.use(outlook)
        elif (kind := variable.loop(step)) is LoopRole.BUILDS and path.bound:
            path.write(LiftPoint(step.after, looped=outlook.looped))
            if not any(map(variable.writes_within, step.tail)):
                return
        elif kind is LoopRole.FILLS_AND_READS:
            path.write(None)
            items = [(inner, write) for inner in body for write in variable.writes(inner)]
            path.sites += [
                LiftPoint(inner.after, item=write, looped=True)
                for inner, write in items
                if variable.stores_item(write) and inner.flow is Flow.PLAIN
            ]
        else:
            path.write(None)
            path.bound &= not any(map(clears, writes))
            one_pass = Path(path.bound, idle=variable.is_carried(step))
            self.block(step.blocks[0], one_pass, Outlook(looped=True))
            path.sites += one_pass.all_sites()
        self.aside(step.tail, path, outlook)

    def aside(self, steps: list[Step], path: Path, outlook: Outlook) -> None:
        """Walk a block that may be skipped and has no other side to balance it."""
        side = Path(path.bound)
        if any(self.variable.read_count(step) for step in flattened(steps)):
            path.use(outlook)
        self.block(steps, side, outlook)
        path.sites += side.all_sites()
        path.bound &= side.bound

    def branches(self, step: Step, path: Path, outlook: Outlook) -> None:
        sides = self.sides(step, path, outlook)
        if step.flow is Flow.BRANCH and _is_unbalanced([s for s in sides if not s.ended]):
            sides = self.sides(step, path, replace(outlook, unfinished=True))
        rejoining = [side for side in sides if not side.ended]
        departed = [site for side in sides for site in side.departed]
        departed += [site for side in sides if side.ended for site in side.sites]
        path.departed += departed
        _pass_back(path, sides)

        if not rejoining:
            if departed:
                path.write(None)
            self.jump(step, path)
        elif any(side.wrote for side in rejoining):
            _rejoin(step, path, rejoining, outlook)
        elif departed and path.pending:
            # The paths that left have sites of their own, so they must not pass this one too.
            path.write(LiftPoint(step.after, outlook.looped))
        self.finally_block(step, path, outlook)

    def sides(self, step: Step, path: Path, outlook: Outlook) -> list[Path]:
        sides = [path.fork(LiftPoint(block[0].before, outlook.looped)) for block in step.blocks]
        for block, side in zip(step.blocks, sides, strict=True):
            self.block(block, side, outlook)
        return sides

    def finally_block(self, step: Step, path: Path, outlook: Outlook) -> None:
        writers = [inner for inner in step.tail if self.variable.is_written_by(inner)]
        if writers and any(inner.flow is Flow.RETURN for inner in flattened([step])):
            raise self.variable.definition.error(
                f"{self.variable.name} is assigned in `finally`, after the result is returned;"
                " move the `return` below the `try` statement",
                writers[0].node,
            )
        self.block(step.tail, path, outlook)


def _is_check(step: Step) -> bool:
    """Whether the step only tests values, and then either leaves the function or does nothing."""
    if step.flow is not Flow.BRANCH:
        return isinstance(step.node, cst.Assert)
    *taken, passed = (block[-1] for block in step.blocks)
    return not passed.is_statement and all(s.flow in (Flow.RAISE, Flow.RETURN) for s in taken)


def _is_unbalanced(sides: list[Path]) -> bool:
    """Whether sites inside the branches would make the count depend on the branch taken."""
    start_is_lifted = any(side.used_start for side in sides)
    counts = {
        len(side.sites) + bool(side.pending and not (side.pending.inherited and start_is_lifted))
        for side in sides
    }
    return len(counts) > 1 and all(s.bound for s in sides) and any(s.sites for s in sides)


def _pass_back(path: Path, sides: list[Path]) -> None:
    """Tell the write before a branch what its sides did with the value."""
    for side in sides:
        if path.pending and side.start:
            path.pending.used |= side.start.used
            path.pending.departures += side.start.departures
            if side.used_start and side.ended:
                path.pending.departures.append(side.start.site)
    if any(side.used_start and not side.ended for side in sides):
        path.settle()
        for side in sides:
            if side.pending is side.start:
                side.pending = None


def _rejoin(step: Step, path: Path, sides: list[Path], outlook: Outlook) -> None:
    path.bound = all(side.bound for side in sides)
    inner = [site for side in sides for site in side.sites]
    pendings = [side.pending for side in sides if side.pending]
    has_sums = not outlook.rewritten and any(p.site.running_sum for p in pendings)
    path.write(None)
    path.sites += inner
    if len(sides) == 1:
        path.pending = sides[0].pending
    elif outlook.unfinished or (path.bound and not inner and not has_sums):
        path.departed += [site for p in pendings if not p.inherited for site in p.departures]
        path.write(LiftPoint(step.after, outlook.looped) if path.bound else None)
    else:
        # A side that only kept the earlier value lifts it too, to keep the count the same.
        balances = step.flow is Flow.BRANCH and all(s.looped == outlook.looped for s in inner)
        path.sites += [p.site for p in pendings if balances or not p.inherited]
