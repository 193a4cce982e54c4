"""Random programs that pass x through objects, aliases and labelled data, against differences."""

import numpy as np
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import lifter
from oracles import assert_close, differences, term_sizes

WORLD = """
import collections, copy, dataclasses, functools, math, types, weakref
import numpy as np, pandas as pd

class Node:
    level = 0.5
    def lift(self, v): return np.array([math.sin(self.level * e) for e in v])

class Logged(Node):
    def __setattr__(self, name, value): super().__setattr__(name, 0.5 * value)

class Slots:
    __slots__ = ("_v", "__weakref__")
    v = property(lambda self: self._v, lambda self, value: setattr(self, "_v", np.tanh(value)))

@dataclasses.dataclass
class Box:
    items: list
    def __copy__(self): return Box([1.0 * item for item in self.items])

nodes = [Node(), Logged(), Node(), Node()]
weights, chosen = dict(zip(nodes, [1.0, -0.5, 0.25, 2.0])), set(nodes[1:3])
work = np.zeros(size); head, tail = work[:4], work[2:6]
slots = Slots(); slots.v = np.ones(4); proxy = weakref.proxy(slots)
box = Box([head, np.ones(4)]); bag = types.SimpleNamespace(box=box, table={"a": box.items})
queue = collections.deque([np.ones(4)], maxlen=1)
bend, first = nodes[0].lift, functools.partial(lambda items, v: items[1] * v, box.items)
series = pd.Series([1.0, 2, 3, 4], list("abcd")); shuffled = series[list("dbca")] / 4
frame = pd.DataFrame({"g": list("uvuv"), "w": [1, np.nan, 2, 0.5]})

def reset():
    work[:6] = 0.1; slots.v = np.ones(4); box.items[1] = np.ones(4); queue.append(np.ones(4))
    for node in nodes: node.level = 0.5
"""
WRITES = [
    "for node, e in zip(nodes, a): node.level = e",
    "nodes[1].level = a[0]",
    "head[:] = a",
    "tail[:] += np.sin(a)",
    "work[3] = a[1]",
    "slots.v = a",
    "proxy.v = 2 * a",
    "bag.table['a'][1] = np.cos(a)",
    "bag.box.items[0][::2] *= a[:2]",
    "queue.append(a)",
    "other = copy.copy(box); other.items[0] += a; a = other.items[0] - head",
    "other = copy.deepcopy(bag); other.table['a'][0][:] = a; a = other.box.items[0] + head",
]
READS = [
    "a = a + sum(w * node.level for node, w in weights.items())",
    "a = a * sum(node.level for node in chosen)",
    "a = np.sin(a + tail)",
    "a = a * box.items[0] + work[1:5]",
    "a = bend(a)",
    "a = first(a)",
    "a = a + proxy.v * slots.v",
    "a = a - queue[-1] / 2",
    "a = a + [isinstance(node, Logged) * node.level for node in nodes]",
    "a = a + vars(nodes[0])['level']",
]
LABELLED = [
    "a = (series * a + shuffled).values / 4",
    "a = (pd.Series(a, list('dcba')) * series).to_numpy() / 4",
    "a = a + (frame.w * a).sum() / 4",
    "a = a * (shuffled * a[0]).std()",
    "a = np.sin(frame.assign(y=a).groupby('g').y.transform('mean').values + a)",
]


@settings(
    max_examples=60,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
@given(
    st.lists(st.sampled_from(WRITES + READS + LABELLED), min_size=3, max_size=8),
    st.sampled_from([6, 5000]),
    st.booleans(),
)
def test_random_world(steps, size, branches):
    ending = "return a + x if x[0] > 0 else a * x" if branches else "return a + x"
    body = "\n    ".join(["def f(x):", "reset(); a = np.sin(x)", *steps, ending])
    names = {"size": size, "__name__": "world"}
    exec(WORLD + body, names)
    f, x = names["f"], np.array([0.3, -0.8, 0.6, 1.1])

    f(x)
    left = names["work"].copy(), [node.level for node in names["nodes"]]
    matrix, system = lifter.jacobian(f)(x), lifter.freeze(f, x)
    np.testing.assert_equal((names["work"], [node.level for node in names["nodes"]]), left)
    assert_close(matrix, differences(f, x), 1e-6)

    value, want = f(-x), differences(f, -x)
    names["weights"][names["nodes"][0]] = 99.0  # too late for the system
    assert_close(system.residual(-x), value, 1e-12, term_sizes(want, x))
    assert_close(system.jacobian(-x), want, 1e-6)
