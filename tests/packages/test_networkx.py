"""Graphs whose attributes hold x."""

import numpy as np
import pytest

from oracles import check_derivatives

nx = pytest.importorskip("networkx")
X = np.array([1.1, 2.3, 0.7, 1.9])
READINGS = {
    "edges": lambda g: [weight**2 for _, _, weight in g.edges.data("weight")],
    "degree": lambda g: [degree for _, degree in g.degree(weight="weight")],
    "size": lambda g: g.to_directed().size(weight="weight"),
    "adjacency": lambda g: nx.to_numpy_array(g) @ X,
    "laplacian": lambda g: nx.normalized_laplacian_matrix(g) @ X,
    "path": lambda g: nx.shortest_path_length(g, 1, 3, weight="weight"),
}


@pytest.mark.parametrize("name", READINGS)
def test_edge_weights(name):
    graph = nx.cycle_graph(4)

    def f(x):
        nx.set_edge_attributes(graph, dict(zip(graph.edges, x, strict=True)), "weight")
        return READINGS[name](graph)

    check_derivatives(f, X, elsewhere=X[[1, 2, 0, 3]] + 0.1 * X, hessian=False)
    assert all(isinstance(weight, float) for _, _, weight in graph.edges.data("weight"))


def test_objects_as_nodes():
    class Junction:
        pressure = 0.0

    junctions = [Junction() for _ in X]
    graph = nx.path_graph(junctions)

    def f(x):
        for junction, pressure in zip(junctions, x, strict=True):
            junction.pressure = graph.nodes[junction]["head"] = pressure
        return [sum(m.pressure * graph.nodes[n]["head"] for m in graph[n]) for n in graph]

    check_derivatives(f, X)


def test_algorithms_on_a_constant_graph():
    graph = nx.grid_2d_graph(2, 2)

    def f(x):
        ranks = list(nx.pagerank(graph).values())
        return nx.laplacian_matrix(graph) @ x**2 * ranks + nx.laplacian_spectrum(graph) * x

    check_derivatives(f, X)
