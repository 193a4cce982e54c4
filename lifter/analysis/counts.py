"""How many of a name's sites one call can pass."""

from collections.abc import Collection

from lifter.analysis.steps import Flow, Place, Step


class SiteCounter:
    """Follows the set of possible counts through the steps. Two stands for many."""

    def __init__(self, places: Collection[Place]) -> None:
        self.places = places
        self.at_returns: set[int] = set()
        self.reached: set[int] = set()  # anywhere in the innermost `try`

    def block(self, steps: list[Step], counts: set[int]) -> set[int]:
        """The counts with which the end of the block can be reached."""
        for step in steps:
            if step.is_statement:
                counts = self._passing(step.before, counts)
            counts = self._step(step, counts)
            if step.after.side != "before":  # or the next step counts it
                counts = self._passing(step.after, counts)
        return counts

    def _passing(self, place: Place, counts: set[int]) -> set[int]:
        if place in self.places:
            counts = {min(count + 1, 2) for count in counts}
        self.reached |= counts
        return counts

    def _step(self, step: Step, counts: set[int]) -> set[int]:
        for write in step.effects.writes:
            if write.walrus:
                passed = self._passing(Place(write.walrus, "walrus"), counts)
                counts = passed | counts if write.optional else passed
        match step.flow:
            case Flow.PLAIN:
                return counts
            case Flow.RETURN | Flow.RAISE | Flow.BREAK | Flow.CONTINUE:
                self.at_returns |= counts if step.flow is Flow.RETURN else set()
                return set()
            case Flow.LOOP:
                counts = counts | self.block(step.blocks[0], counts)
                return counts | self.block(step.tail, counts)
            case Flow.TRY:
                enclosing, self.reached = self.reached, set(counts)
                finished = self.block(step.blocks[0], counts)
                interrupted = set(self.reached)
                self.reached |= enclosing
                counts = finished.union(*(self.block(b, interrupted) for b in step.blocks[1:]))
                self.block(step.tail, interrupted)
                return self.block(step.tail, counts)
        return set().union(*(self.block(block, counts) for block in step.blocks))
