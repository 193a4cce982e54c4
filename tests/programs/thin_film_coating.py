# ruff: noqa: F403, F405
"""Reflectance of a stack of films by characteristic matrices, written as in MATLAB."""

from functools import reduce

from numpy import *
from numpy.lib import scimath

lam = linspace(450, 700, 5)


def layer(n, d, wavelength, s):
    c = scimath.sqrt(1 - (s / n) ** 2)
    delta, eta = 2 * pi * n * d * c / wavelength, n * c
    return array([[cos(delta), 1j * sin(delta) / eta], [1j * eta * sin(delta), cos(delta)]])


def reflectance(p):
    d, n, theta = 100 * p[:3], p[3:6] - 0.01j, p[-1]
    R = zeros(len(lam))
    for k in range(len(lam)):
        M = reduce(dot, [layer(n[j], d[j], lam[k], sin(theta)) for j in range(3)], eye(2))
        B, C = M @ array([1, sqrt(1.52**2 - sin(theta) ** 2)], dtype=complex)
        r = (cos(theta) * B - C) / (cos(theta) * B + C)
        R[k] = real(r * r.conjugate())
    return r_[10 * log10(R), angle(r)]


def problem():
    return reflectance, array([0.9, 1.2, 0.7, 1.38, 2.1, 1.65, 0.4])
