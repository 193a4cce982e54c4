"""scikit-fem's forms, with a field that is interpolated from x."""

import numpy as np
import pytest

import lifter
from oracles import assert_close, check_at_two_points

pytest.importorskip("skfem")

import skfem
from skfem.helpers import ddot, det, dot, grad, identity, sym_grad, trace

MESH = skfem.MeshTri().refined(1)
BASIS = skfem.Basis(MESH, skfem.ElementTriP1())
EDGE = skfem.FacetBasis(MESH, skfem.ElementTriP1())
VECTORS = skfem.Basis(MESH, skfem.ElementVector(skfem.ElementTriP1()))
X = 0.3 + np.sin(np.arange(BASIS.N)) ** 2


@skfem.LinearForm
def diffusion(v, w):
    return (1 + w.u**2) * dot(grad(w.u), grad(v)) - np.sin(w.x[0]) * v


@skfem.BilinearForm
def tangent(u, v, w):
    return (1 + w.u**2) * dot(grad(u), grad(v)) + 2 * w.u * u * dot(grad(w.u), grad(v))


@skfem.Functional
def area(w):
    return np.sqrt(1 + dot(w["u"].grad, w["u"].grad))


@skfem.LinearForm
def elastic(v, w):
    strain = sym_grad(w.u)
    return det(grad(w.u) + identity(w.u)) * ddot(strain, sym_grad(v)) + trace(strain) * v[0]


def with_boundary(x):
    residual = diffusion.assemble(BASIS, u=x)
    residual += skfem.asm(skfem.LinearForm(lambda v, w: w.u**4 * v), EDGE, u=EDGE.interpolate(x))
    fixed = BASIS.get_dofs(lambda p: p[0] == 0)
    residual[fixed] = x[fixed]
    return residual


CASES = {
    "linear": lambda x: diffusion.assemble(BASIS, u=BASIS.interpolate(x)),
    "functional": lambda x: area.assemble(BASIS, u=BASIS.interpolate(x)),
    "elemental": lambda x: area.elemental(BASIS, u=BASIS.interpolate(x)),
    "bilinear": lambda x: tangent.assemble(BASIS, u=BASIS.interpolate(x)) @ x,
    "vector": lambda x: elastic.assemble(VECTORS, u=VECTORS.interpolate(np.r_[x, x**2])),
    "boundary": with_boundary,
    "new basis": lambda x: diffusion.assemble(skfem.Basis(MESH, skfem.ElementTriP1()), u=x),
}


@pytest.mark.parametrize("name", CASES)
def test_against_differences(name):
    check_at_two_points(CASES[name], X, X[::-1])


def test_the_jacobian_is_the_tangent_form():
    want = tangent.assemble(BASIS, u=BASIS.interpolate(X))
    assert_close(lifter.jacobian(CASES["linear"])(X), want.toarray(), 1e-12)
