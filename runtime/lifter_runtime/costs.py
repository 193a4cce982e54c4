"""The cost model: every threshold that decides a cut, a merge, a route or a compilation.

Each weighs two ways of computing the same derivative, so a poor value costs time or memory and
never accuracy. All are counts. None is read from a clock, so that the same calls take the same
route on every run. Every stage reads this module, and it imports none of them.
"""

from dataclasses import dataclass

# Recording: an array operation, or one scalar operation for each element?

# Scalars from different passes of a loop can be merged into one long array, and arrays can't. So
# an array of up to SMALL_ARRAY elements is recorded as scalars if it is likely one of many: if x
# is LOOP_SHARE times as large, or the tape already has LONG_TAPE array operations.
SMALL_ARRAY, LOOP_SHARE, LONG_TAPE = 64, 8, 256
# A product of such arrays is recorded as scalars too, up to this many multiplications.
SMALL_PRODUCT = 256
# A running sum, or Python's `sum`, of so few terms is cheaper as separate additions.
FEW_TERMS = 4
# Listing the address of each element of an array this large costs more than putting that off,
LARGE_ARRAY = 4096
# unless it is touched more often than this, as when a loop fills it.
MAX_TOUCHES = 24
# A stencil reads several views of one array that was assembled from parts. If a view has over
# SMALL_ARRAY elements and this share of the array, the whole array is recorded once.
STENCIL_SHARE = 1 / 4

# Merging scalars into arrays

# A chain of additions this long becomes a sum. A shorter one is more likely a stencil, which is
# faster as elementwise additions.
LONG_CHAIN = 8
# With more distinct expressions than this, groups of look-alikes would be too small to repay, and
# scalars are grouped by operation and depth instead.
MAX_SIGNATURES = 256
# A sum over an axis up to this long is added as slices, which kernels can fuse.
SHORT_SUM = 9
# A sparse matrix is differentiated diagonal by diagonal if it has at most this many, as a 3-D
# stencil does, and its entries fill this share of them. A small dense matrix would pass for one, so
# it must also have no more diagonals than rows.
MAX_DIAGONALS, DIAGONAL_FILL = 27, 1 / 2

# Merging the blocks of a tangent

# Each block costs a node for every operation that follows. Past MANY_BLOCKS, those that can be
# merged are, and past MAX_BLOCKS all become one list of entries, which is slower per entry.
MANY_BLOCKS, MAX_BLOCKS = 8, 36
# A block that reaches at most this share of the rows, as a boundary's does, isn't worth a node.
SMALL_BLOCK_SHARE = 1 / 16
# A block with over this share of its possible entries is padded to all of them, so that it is
# read in order. One with fewer drops its padding.
FULL_BLOCK_SHARE = 1 / 2
# A reduction by halves, such as `prod`, doubles its blocks at each level. A slice is taken for one
# level if it shrinks an array by a factor in HALVING, which allows for odd lengths. After
# TREE_LEVELS of them the blocks are merged early, as they would soon be too many anyway.
HALVING, TREE_LEVELS = (1.9, 2.2), 3

# Cutting: making a value an unknown


@dataclass(frozen=True)
class CutPolicy:
    """When a cut is worth making."""

    width: int  # a value is *wide* if it reads this many unknowns
    entries: int  # fill below this is cheaper to compute than to avoid
    curvature: bool = False  # whether the Hessian's fill counts too


WIDE_VALUE = 12  # more unknowns than a row of a usual stencil reads
# Cuts that users don't see must be eliminated again, which repays only for much fill.
HIDDEN_CUTS = CutPolicy(WIDE_VALUE, entries=300_000)
# Without a cut, the work on a Hessian grows as the cube of a value's width.
HIDDEN_CURVATURE_CUTS = CutPolicy(WIDE_VALUE, entries=1000, curvature=True)


def automatic_lifts(num_inputs: int, curvature: bool) -> CutPolicy:
    """Any saving counts. In a small problem, a value is wide if it reads half of x."""
    return CutPolicy(min(WIDE_VALUE, max(4, num_inputs // 2)), 0, curvature)


# The fill that a cut avoids must be this many times the entries that it adds to the Jacobian,
CUT_GAIN = 1.5
# or, in a Hessian, this many times the size of the value that is cut.
CURVATURE_CUT_GAIN = 4
# An array whose rows grew wider this many times, to this many entries each, is the state of a
# time loop, and would go on growing until it was dense.
LONG_RECURRENCE, RECURRENCE_WIDTH = 16, 24
# A scalar recurrence is cut past this many operations in a row: to lift it, or only so that its
# passes can be merged into arrays.
LIFTED_RECURRENCE_DEPTH, HIDDEN_RECURRENCE_DEPTH = 12, 40
# Recurrences side by side already make arrays. If these average WIDE_GROUP scalars, the hidden cut
# waits until they are WIDE_GROUP_PATIENCE times as deep.
WIDE_GROUP, WIDE_GROUP_PATIENCE = 32, 10
# With more hidden cuts than this, a search for those that no output needs is worth its time.
FEW_HIDDEN = 64
# The points whose inner solves a branch remembers: a solver's own, and the trials around it.
RECENT_POINTS = 4
# Up to this many lifted values, a sweep of the graph for each is quicker than replaying the tape.
MAX_SWEEPS = 4

# Colouring


def wide_row_length(median: float, shape: tuple[int, int]) -> float:
    """The length past which a row is set aside, since it would need as many colours.

    That is twice the median, and never a short stencil's length. Where most rows are long, as a
    gradient's one row is, they are set aside if they are far longer than they are many.
    """
    rows, columns = shape
    return max(6, min(2 * median, max(2 * rows, 256)), min(24, columns**0.5 / 2))


# Colours share a pass until its largest array has this many elements, 128 MB.
MAX_PASS_ELEMENTS = 1 << 24
# With this few unknowns, a machine word holds a row's pattern, which is then found with no sweep.
FEW_UNKNOWNS = 64
# That look is taken only where colours might win: at a chain of matrix products or a graph of over
# LONG_GRAPH nodes, and if the tangents of all unknowns fit the processor's cache.
LONG_GRAPH, SMALL_TANGENTS = 200, 1 << 20
# The estimates are rough, so colours must promise to be this many times as quick as blocks.
COLORS_MARGIN = 1.3

# Evaluating and compiling, in rough seconds

NUMPY_PER_NODE, NUMPY_PER_ELEMENT = 1.5e-6, 0.6e-9
# A term that is gathered and added by lists of positions, in either tier.
GATHERED_PER_ELEMENT = 2e-9
COMPILED_GAIN = 5
COMPILE_FIXED, COMPILE_PER_NODE, COMPILE_PER_ELEMENT = 20e-3, 0.15e-3, 6e-9
# LLVM's time per node doubles at the first size, and past the second it would never repay.
SLOW_COMPILED_NODES, MAX_COMPILED_NODES = 500, 3000


def numpy_seconds(nodes: float, elements: float) -> float:
    """One evaluation in NumPy. A program is compiled once these add up to `compile_seconds`."""
    return NUMPY_PER_NODE * (nodes + 2) + NUMPY_PER_ELEMENT * elements


# Arrays this long don't stay in the processor's cache, and NumPy is this many times slower on them.
UNCACHED_SIZE, UNCACHED_SLOWDOWN = 1 << 18, 4


def warm_seconds(nodes: float, elements: float) -> float:
    """One evaluation in the quickest tier that is open to a program of this size."""
    return numpy_seconds(nodes, elements) / (COMPILED_GAIN if nodes <= MAX_COMPILED_NODES else 1)


def product_seconds(terms: float, is_dense: bool) -> float:
    """A matrix times several vectors, by BLAS, or by SciPy with its cost for making a matrix."""
    return 5e-6 + 0.05e-9 * terms if is_dense else 30e-6 + 0.5e-9 * terms


def compile_seconds(nodes: int, scattered: int) -> float:
    """Compiling this many nodes, and laying out the loops that store this many elements."""
    code = COMPILE_PER_NODE * nodes * (1 + nodes / SLOW_COMPILED_NODES)
    return COMPILE_FIXED + code + COMPILE_PER_ELEMENT * scattered


# Up to so many unknowns, LAPACK's dense LU takes less time than a sparse solver's Python.
DENSE_UNKNOWNS = 100

# Constants this large are worth comparing with the last call's, to skip computing them again.
REMEMBERED_SIZE = 4096

# Merging nodes into compiled loops

# A value that takes at most this many operations is quicker to repeat than to store and load.
CHEAP_OPERATIONS = 3
SLOW_OPERATIONS = ("divide", "sqrt", "root", "exp", "sin", "cos", "power", "log", "log10")
# A costlier one is computed by each of up to MAX_COPIES readers, such as the edges of a grid, if
# together they do at most REPEATED_WORK times its work. A cheap one may have twice the readers.
MAX_COPIES, REPEATED_WORK = 9, 1.3
# NumPy's sums are pairwise and vectorised, so they beat a loop that adds in place once they have
# over LONG_SUM terms in all, and LONG_SUM_AXIS to each result.
LONG_SUM, LONG_SUM_AXIS = 256, 16
# A loop calls the C library for these, up to a size past which NumPy's own loops are quicker.
LIBM_SIZES = {"sin": float("inf"), "cos": float("inf"), "power": 128, "log": 256, "log10": 256}
# A loop is split into runs of constant step: at most MAX_RUN long, so that threads can share them
# evenly, and MIN_MEAN_RUN on average, as with shorter ones a table of positions is quicker.
MAX_RUN, MIN_MEAN_RUN = 2048, 6
# Stores are merged into whole vectors up to this step. A wider one takes too many shuffles.
MAX_INTERLEAVE = 64


def is_worth_sharing(passes: int, loads: int, stores: int, operations: int) -> bool:
    """Whether a loop's work, counted in stores, outlasts the waking of other threads."""
    return passes * (loads / 4 + stores + operations / 10) >= 250_000


# Keeping plans

# The newest plan is always kept. Older ones go past this many, or this many entries in all.
MAX_PLANS, MAX_PLAN_ELEMENTS = 32, 20_000_000
# A `System` tests this many recent branches before it traces again.
MAX_BRANCHES = 4


# At a kink, entries are confirmed along rays that favour one class of their unknowns at a time.
# Each class costs two evaluations. Four keep the parts of a quaternion or a short stencil apart.
RAY_CLASSES = 4


# Opaque functions

# The second derivatives of one opaque function that a Hessian may list. There is one for each pair
# of entries in a row of its Jacobian, so this allows a dense one of order 256.
MAX_OPAQUE_CURVATURE = 2**24

# Past this many terms in each result, a product with a matrix is slower than a Fourier transform.
WIDE_KERNEL = 128
# A convolution with fewer entries than this is stored all the same, as its band is quick to factor.
WIDE_ENTRIES = 2**20
# With so few unknowns, a solver forms a Jacobian that has operators, as factors tell it more.
FORMED_UNKNOWNS = 300
FORMED_HESSIAN = 1000  # likewise for `minimize`, whose other method is less thorough
