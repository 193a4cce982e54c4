# ruff: noqa: E501
"""One line of a user's program for each NumPy function and mode.

A line may have statements before its last expression. It reads the names in `OPERANDS`, which
depend on the 12 values of x, and those in `CONSTANTS`.
"""

import ast
import re

import numpy as np
from numpy.lib.stride_tricks import as_strided, sliding_window_view

OPERANDS = {
    "s": "x[0]",
    "t": "x[7]",
    "u": "x[:3]",
    "v": "x[3:7]",
    "w": "x[9:]",
    "A": "x.reshape(3, 4)",
    "T": "x.reshape(2, 3, 2)",
    "S": "x[:9].reshape(3, 3) + 3 * np.eye(3)",
    "B": "x.reshape(3, 2, 2) + 3 * np.eye(2)",
    "L": "x[np.arange(36).reshape(6, 6) ** 2 % 11] + 4 * np.eye(6)[::-1]",
    "z": "x[:4] + 1j * x[8:]",
    "N": "np.where(np.arange(12).reshape(3, 4) % 5 == 1, np.nan, x.reshape(3, 4))",
}
CONSTANTS = {
    "np": np,
    "P": np.polynomial,
    "as_strided": as_strided,
    "sliding_window_view": sliding_window_view,
    "c": np.array([0.5, 0.0, -2.0, 1.5]),
    "grid": np.array([-0.8, -0.1, 0.25, 0.9]),
    "C": np.array([[2.0, 0.0, 1.0], [0.0, 3.0, 0.0], [-1.0, 0.5, 4.0]]),
    "mask": np.arange(12).reshape(3, 4) % 3 != 1,
    "k": np.array([2, 0, 2, 1]),
}

CREATION = """
np.array([s, 1, t]), np.array([u, [1, 2, s]], dtype=float), np.array(s), np.array(u, ndmin=3)
b = np.array(u); b[0] = t; d = np.asarray(b, dtype=np.float64); d[1] = s; b, u
np.array(A, order="F").ravel("K"), np.asanyarray([s, t]), np.array(z[0]), np.array([z[0], s])
np.asarray(u, complex), np.asarray(x > 0, float) * x, np.asarray_chkfinite(u), np.require(A.T, float, "C")
(3 * x).astype(int) * x, (x > 0).astype(np.int8), x.astype(bool), x.astype(float, copy=False), np.astype(x, float)
np.copy(A), A.copy("F"), np.ascontiguousarray(A.T), np.asfortranarray(A), np.ascontiguousarray(s)
b = x.copy(); b.view()[0] = t; b, b.view(complex), z.view(float), z.conj(), u.conjugate()
np.fromiter((a * a for a in x), float), np.fromiter(x, dtype=float, count=3)
np.zeros_like(A), np.ones_like(x, dtype=int), np.empty_like(s, shape=(2, 2)).shape, np.zeros_like([s, t])
np.full(3, s), np.full((2, 3), u), np.full_like(c, t), np.full_like(A, 2), np.full(2, z[0])
n = (x > 0).sum(); np.ones(n).sum(), np.zeros((n, 2)).size, np.empty(n).size, np.eye(n).sum(), np.arange(n).sum()
n = (x > 0).sum(); np.identity(n).sum(), np.tri(n).sum(), np.indices((n,)).sum(), A[np.ix_([n % 3], [1])]
i = np.unravel_index(A.argmax(), A.shape); A[i], np.ravel_multi_index(i, A.shape)
S[np.triu_indices_from(S, 1)], S[np.tril_indices_from(S)], S[np.diag_indices_from(S)]
np.arange(s, s + 2.5), np.arange(0, 3 + t, 1 + t / 5).sum(), np.r_[u, s:t:4j, s : s + 1.2 : 0.5]
np.linspace(s, t, 5), np.linspace(0, t, 4, endpoint=False, retstep=True), np.linspace(u, 2, 3, axis=1)
np.linspace(s, t, 1), np.linspace(s, t, 2), np.linspace(s, 1, 0), np.linspace(0, 9 * t, 4, dtype=int)
np.logspace(s, t, 4), np.logspace(0, 1, 3, base=2 + s), np.geomspace(2 + s, 9 + t, 4), np.geomspace(u - 2, -7, 3)
np.vander(u), np.vander(v, 3, increasing=True)
np.meshgrid(u, v), np.meshgrid(u, c, indexing="ij", sparse=True)
"""

FILLING = """
b = np.zeros((2, 2)); b.fill(s); d = u.copy(); d.fill(2); b, d
b = np.ones((3, 4)); np.copyto(b, v); np.copyto(b, A * A, where=mask); np.copyto(b, s, where=A > 0); b
b = A.copy(); np.putmask(b, A > 0, A * A); np.putmask(b, mask, u[:2]); b
b = A.copy(); np.place(b, A > 0, [s]); np.place(b, mask, u); np.place(b, b < 0, w); b
b = A.copy(); np.put(b, [0, -1, 5], u[:2] ** 2); b.put([14], t, mode="wrap"); b.T.put(20, s, "clip"); b
b = A.copy(); np.put_along_axis(b, A.argmax(1)[:, None], s * t, 1); np.put_along_axis(b, k, t, None); b
b = np.ones((3, 3)); np.fill_diagonal(b, u); d = A.T.copy(); np.fill_diagonal(d, 0, wrap=True); b, d
b = np.zeros(4); np.sum(A, 0, None, b); d = u.copy(); np.dot(C, np.ones(3), out=d); b, d
"""

MOVEMENT = """
np.reshape(x, (4, -1), order="F"), A.reshape(2, 6), np.ravel(A.T), A.ravel("F"), A.flatten(), np.ravel(s)
np.squeeze(A[:1]), A[:, :1].squeeze(1), np.expand_dims(u, (0, 2)), np.atleast_1d(s), np.atleast_2d(u, s), np.atleast_3d(A)
np.transpose(T, (1, 0, 2)), T.transpose(2, 0, 1), np.swapaxes(T, 0, 1), T.swapaxes(1, 2), np.moveaxis(T, 0, -1)
np.rollaxis(T, 2), np.matrix_transpose(T), np.linalg.matrix_transpose(A), np.transpose([u, w])
np.flip(T, 1), np.flip(m=A), np.fliplr(A), np.flipud(A), np.rot90(A, 3)
np.roll(x, 2), np.roll(A, (1, -1), (0, 1)), np.roll(z, shift=1), np.roll(x, x.argmax())
np.tile(u, (2, 2)), np.repeat(u, [1, 0, 2]), A.repeat(2, axis=1), np.resize(u, (2, 4)), np.repeat(s, 2)
np.broadcast_to(u, (2, 3)), np.broadcast_arrays(v, u[:, None], 1.0)
np.diag(u, 1), np.diag(A), np.diagflat(u), np.diagonal(A, 1), T.diagonal(0, 0, 2), np.linalg.diagonal(B), np.tril(A), np.triu(A, 1)
np.take(x, k), A.take([1, 7], 1, mode="wrap"), np.take(x, 3), np.take_along_axis(A, A.argsort(1), 1), np.take(c, v.argmax())
np.compress([0, 1, 1], A, 0), x.compress(x > 0).sum(), np.extract(mask, A), np.extract(x > 0, x).sum()
np.delete(x, [1, 2]), np.delete(A, 1, 1), np.insert(u, 1, t), np.insert(A, [0, 2], 7, axis=1), np.insert(c, 0, u), np.insert(k, 0, 3 * s)
np.trim_zeros(np.r_[0, u, 0, t, 0, 0]), np.trim_zeros(np.r_[0, u, 0], "b")
np.split(x, 3), np.array_split(x, 5), np.hsplit(A, [1]), np.vsplit(A, 3), np.dsplit(T, 2)
np.concatenate([u, [1], c]), np.concatenate((A, A), axis=1), np.concatenate([A, u], axis=None), np.concatenate(A), np.concatenate([z, u])
np.stack([u, w], 1), np.hstack([s, u, 2]), np.vstack((v, A, c)), np.dstack([u, w]), np.column_stack([u, A]), np.hstack([u], dtype=complex)
np.append(u, s), np.append(A, [c], axis=0), np.block([[S, u[:, None]], [np.zeros((1, 3)), s]])
np.r_[0, u, s, 1:3], np.r_["0,2", u, w], np.c_[u, A], np.r_[u]
sliding_window_view(x, 3), sliding_window_view(A, (2, 2)), as_strided(x, (3, 2), (16, 8))
b = x.copy(); np.flip(b)[0] = s; np.split(b, 2)[0][1] *= t; np.reshape(b, (3, 4))[1] += v; b
"""

PADDING = """
np.pad(u, 2), np.pad(A, ((1, 0), (0, 2))), np.pad(u, (0, 1), "empty")[:3], np.pad(z, 1), np.pad([s, t], 1)
np.pad(u, 1, constant_values=3), np.pad(A, 1, constant_values=((s, 1), (2, t))), np.pad(c, (1, 2), constant_values=(s, t))
np.pad(A, 2, "edge"), np.pad(u, 4, mode="wrap"), np.pad(A, (1, 5), "reflect"), np.pad(u, 4, "symmetric")
np.pad(x, (2, 3), "reflect", reflect_type="odd"), np.pad(A, (5, 1), "symmetric", reflect_type="odd"), np.pad(u, 7, "reflect", reflect_type="odd")
np.pad(A, (2, 3), "linear_ramp"), np.pad(u, (0, 2), "linear_ramp", end_values=(1, t))
np.pad(A, 1, "mean"), np.pad(x, 2, "median", stat_length=3), np.pad(A, 1, "maximum", stat_length=(2, 1)), np.pad(u, 1, "minimum")
np.pad(A, 1, lambda line, width, axis, options: line.__setitem__(0, line[1] ** 2))
"""

REDUCTIONS = """
np.sum(A), A.sum(0), np.sum(T, (0, -1), keepdims=True), np.sum([s, t, 1]), np.sum(s), np.sum(z), np.sum(x[:0]), np.sum(A, ())
np.sum(A, 1, where=mask), A.sum(where=A > 0, initial=s), np.sum(x > 0), np.sum(x, dtype=complex), np.sum(x > 0, dtype=float)
np.prod(x), A.prod(1), np.prod(T, (0, 1), keepdims=True), np.prod(z), np.prod(A, where=mask, initial=2), np.prod(x[:0]), np.prod(x > -5)
np.max(x), A.max(0), np.amax(T, (1, 2)), np.max(A, 1, where=A < 0.2, initial=-0.9), np.max([s, t]), np.max(x > 0), np.max(x[:0], initial=s)
np.min(x), A.min(1, keepdims=True), np.amin(u, initial=0), np.ptp(A, 1), np.ptp(x)
np.any(x > 0.7), (A > 0).any(0), np.all(A > -0.6, axis=1), x.all(), np.any(A > 0, where=mask), np.count_nonzero(A > 0, axis=1)
m = x > 0; x[m].sum(), np.mean(x[m] ** 2), x[m].max(), np.min(x[m]), np.prod(x[m]), x[m].std(), np.linalg.norm(x[m]), x[m] @ x[m]
np.nansum(N), np.nanprod(N, 0), np.nanmax(N, 1), np.nanmin(N), np.nancumsum(N, 1), np.nancumprod(N)
np.cumsum(x), A.cumsum(1), np.cumsum(A), np.cumsum(x > 0), np.cumsum(z), np.cumsum(s), np.cumsum(x[::-1])[::-1]
np.cumprod(x), T.cumprod(axis=-2), np.cumprod(z)
np.trace(A), A.trace(1), np.trace(T, axis1=0, axis2=2), np.linalg.trace(B)
np.mean(x), A.mean(1), np.mean(T, (0, 2), keepdims=True), np.mean(A, 0, where=mask), np.mean(x > 0), np.mean(z), np.mean([s, t])
np.var(x), A.var(0, ddof=1), np.std(A, axis=1, keepdims=True), x.std(), np.var(z), np.std(A, where=mask, correction=1), np.var(x, mean=s)
np.nanmean(N, 0), np.nanvar(N), np.nanstd(N, 1, ddof=1)
np.average(A), np.average(A, 1, c + 3), np.average(c, weights=v + 2, returned=True), np.average(A, 0, A + 2, True), np.average(A, 1, returned=True)
np.cov(A), np.cov(u, w, bias=True), np.cov(x), np.cov(A, rowvar=False, ddof=0), np.cov(A, fweights=k + 1, aweights=v + 2)
np.corrcoef(A), np.corrcoef(v, c)
np.linalg.norm(x), np.linalg.norm(T), np.linalg.norm(A, axis=1, keepdims=True), np.linalg.norm(z), np.linalg.norm([s, t]), np.linalg.norm(T, keepdims=True)
[np.linalg.norm(x, p) for p in (0, 1, 2, 3, 0.5, -1, np.inf, -np.inf)], np.linalg.norm(x, 3 + s)
[np.linalg.norm(A, p) for p in ("fro", 1, -1, np.inf, -np.inf)], np.linalg.norm(T, 1, (2, 1)), np.linalg.vector_norm(A), np.linalg.matrix_norm(T)
"""

UFUNC_METHODS = """
np.add.reduce(A), np.multiply.reduce(A, 1), np.maximum.reduce([u, w]), np.minimum.reduce(A, None), np.hypot.reduce(u), np.logaddexp.reduce(x)
np.subtract.reduce(A, 1), np.divide.reduce(u + 2, initial=s), np.logical_xor.reduce(x > 0), np.logical_and.reduce([u > 0, w > 0]), np.fmax.reduce(N)
np.add.accumulate(A), np.multiply.accumulate(x), np.maximum.accumulate(x), np.minimum.accumulate(A, 1), np.logaddexp.accumulate(x)
np.subtract.accumulate(v), np.logical_or.accumulate(x > 0.5), np.logical_and.accumulate(x > -0.5), np.logical_xor.accumulate(x > 0), np.fmin.accumulate(u)
np.add.reduceat(x, [0, 4, 2, 9]), np.add.reduceat(A, [0, 3], axis=1), np.maximum.reduceat(x, [0, 3, 6, 11]), np.multiply.reduceat(A, [0, 1], 1)
np.subtract.outer(u, v), np.multiply.outer(A, [1, 2]), np.maximum.outer(s, c)
b = np.zeros(3); np.add.at(b, k, v); np.subtract.at(b, [-1, -1], s); d = x.copy(); np.add.at(d, 3, t * t); b, d
b = np.zeros((3, 3)); np.add.at(b, (k, k[::-1]), v); np.add.at(b, k, u); np.add.at(b, np.s_[:, 1], w); b
b = u.copy(); np.multiply.at(b, k, v); np.maximum.at(b, k, x[8:]); np.negative.at(b, k); b
b = np.zeros(3, complex); np.add.at(b, k, z); d = np.zeros(3, int); np.add.at(d, (2 * abs(x)).astype(int), 1); b, d
np.bincount(k, v), np.bincount(k, weights=v * v, minlength=5), np.bincount((x > 0) * 1, x, 2), np.bincount(x > 0, minlength=2)
"""

PIECEWISE = """
np.clip(x, -0.3, 0.4), x.clip(0), x.clip(max=s), np.clip(c, -abs(s), None), np.clip(s, 0, 1), np.clip(A, -c, v)
b = x.copy(); np.clip(b, -0.2, 0.5, b); b[x > 0] = np.clip(x[x > 0] ** 2, 0.1, 0.3); b
np.select([x < -0.3, x < 0.4], [x * x, 2.0], np.sin(x)), np.select([c > 0], [v]), np.select([s > 0], [t])
np.choose(k, [v, c, s]), (v > 0).choose([c, v * v]), np.choose((4 * v).astype(int), [v, 1, s], mode="wrap"), np.choose(k + 1, A, mode="clip")
np.piecewise(x, [x < 0, x > 0.5], [np.sin, 2, lambda a: a * a]), np.piecewise(c, [c > 0], [lambda a: a * s]), np.piecewise(s, s > 0, [lambda a: a * a, t])
np.round(3 * x) * x, x.round(1), np.around(100 * x, -1), round(s, 2), np.round(z, 1), np.fix(3 * x)
np.nan_to_num(N), np.nan_to_num(np.r_[s, np.inf, -np.inf, np.nan], nan=t, posinf=2, neginf=-3)
np.sinc(x), np.sinc(x / 20), np.sinc(s)
np.interp(x, grid, c), np.interp(s, grid, c), np.interp(A, [-0.5, 0.5], [1, 2], left=7, right=9), np.interp(x, [0.1], [2.0]), np.interp([s, t], grid, 1j * c)
np.interp([-2, 0, 0.3, 0.9, 2], grid, v), np.interp(x, grid + v / 20, v, right=s), np.interp(0.1, grid, v), np.interp(s, grid, v)
np.interp(5 * x, grid, c, period=2), np.interp(x, [-0.5, 0.1, 0.1, 0.5], c)
b = x.copy(); b[x > 0] = np.interp(x[x > 0], grid, c) + np.polyval(c, x[x > 0]) + np.ones_like(x[x > 0]); b
np.isclose(x, 0.3, atol=0.2), np.isclose(N, N, equal_nan=True), np.allclose(x, 0, atol=0.95), np.allclose(S, S.T), np.isposinf(x), np.isneginf(x)
np.array_equal(x, x), np.array_equal(x > 0, x > 0.1), np.array_equal(u, v), np.array_equal(v, c), np.array_equiv(u, [u, u])
"""

ORDERING = """
np.sort(x), np.sort(A), np.sort(A, 0), np.sort(A, None), np.sort([s, t, 0]), np.nan_to_num(np.sort(N))
b = A.copy(); b.sort(axis=0); d = x.copy(); d.partition(4); b, d, np.partition(A, 1), np.partition(A, (2, 7), None)
np.argmax(x), A.argmax(1), np.argmin(A, 0, keepdims=True), x[x.argmin()], np.nanargmax(N), np.nanargmin(N, 1)
np.argsort(x), x[x.argsort(kind="stable")], np.argpartition(x, 3), x.argpartition(2), np.lexsort((x, x > 0))
np.searchsorted(grid, x), np.sort(x).searchsorted(0.1, "right"), np.digitize(x, grid), np.isin(np.sign(x), [1]), c[np.searchsorted(grid[1:], s)]
x[np.nonzero(x > 0)].sum(), x[np.flatnonzero(x > 0)].sum(), np.argwhere(A > 0).sum(), (x > 0).nonzero()[0].size, x[np.where(x > 0)].sum()
np.median(x), np.median(A, 0), np.median(T, (0, 2), keepdims=True), np.median([s, t, 0.1]), np.nanmedian(N, 1)
np.quantile(x, 0.3), np.percentile(A, [10, 75], axis=1), np.nanquantile(N, [0.2], keepdims=True), np.nanpercentile(N, 40, 0)
[np.quantile(x, 0.37, method=m) for m in ("lower", "higher", "nearest", "midpoint", "hazen", "inverted_cdf")]
np.unique(np.r_[v, v], return_index=True, return_inverse=True, return_counts=True), np.unique(A, axis=0)
np.histogram(x, grid), np.histogram(x, 3, density=True), np.histogram(x, 2, (-1, 1), weights=x), np.histogram(c, grid, weights=v)
"""

PRODUCTS = """
C @ u, u @ C, C @ A, A.T @ C, A @ c, u @ w, v @ c, S @ u, S @ A, np.matmul(C.tolist(), u), np.linalg.matmul(A, v), k @ (v > 0)
B @ B, T @ C[:2], C @ T, T @ u[:2], u @ T, B[:, None] @ B, np.stack([C, C.T]) @ T, B[:1] @ B
z @ z, z @ c, A @ z, (C + 1j * C.T) @ z[:3], (1j * C) @ u, np.vdot(z, z), np.vdot(A, A)
R = np.array([[s, 0, 1], [0, t, 0], [0, 0, 2]]); R @ u, R @ R, C @ R, R @ C, u @ R, A[:, :0] @ A[:0]
np.dot(u, w), np.dot(s, u), A.dot(v), np.dot(T, B), np.dot([s, t], [1, 2]), C.dot(u), np.inner(A, A), np.inner(u, w), np.inner(T, B)
np.tensordot(T, B, ([1, 2], [0, 1])), np.tensordot(C, A, 1), np.tensordot(u, v, 0), np.linalg.tensordot(A, A), np.linalg.multi_dot([u, C, A, v])
np.vecdot(A, v), np.linalg.vecdot(A, A, axis=0), np.vecdot(z, z)
np.outer(u, c), np.outer(A, u), np.linalg.outer(u, v), np.kron(u, c), np.kron(np.eye(2), A), np.kron(A, C), np.kron(u, B)
np.cross(u, w), np.cross(A.T, [0, 0, 1]), np.cross(A, A[::-1], axis=0), np.cross(A, w, axisa=0), np.linalg.cross(S, u)
np.einsum("ij,j", A, v), np.einsum("ii", S), np.einsum("ii->i", S), np.einsum("ij->ji", A), np.einsum("ij->", A), np.einsum("i,j", u, c)
np.einsum("i,ij,j->", u, C, w), np.einsum("...ij,...j->...i", B, B[:, 0]), np.einsum("ba", A), np.einsum(A, [0, 1], v, [1], [0]), np.einsum(",i", s, u)
np.einsum("ij,kjl,l->lik", C, T, u[:2], optimize=True), np.einsum("ij,ij->j", A, A[:1]), np.einsum("i...,i->...", T, u[:2]), np.einsum("ij,k->k", A, z)
"""

CALCULUS = """
np.diff(x), np.diff(A, 2), np.diff(A, axis=0, prepend=0, append=A[:1]), np.diff(x > 0), np.diff(u, 0), np.diff(z), np.ediff1d(A, s, [1, 2])
np.gradient(x), np.gradient(A), np.gradient(A, 2 + s, axis=1, edge_order=2), np.gradient(v, grid), np.gradient(u[:2]), np.gradient(z)
np.gradient(A, [0, 2, 4], grid, edge_order=2), np.gradient(c, grid + v / 20, edge_order=2), np.gradient(u[:2], u[:2])
np.trapezoid(x), np.trapezoid(A, grid), np.trapezoid(A, dx=s, axis=0), np.trapezoid(c, v), np.trapezoid(A, A * A, axis=0), np.trapezoid(A, u, axis=0)
np.unwrap(9 * x), np.unwrap(A, axis=0, period=0.7), np.unwrap(9 * x, 5)
[np.convolve(a, b, m) for a, b in ((x, c), (c, u), (x, v), (u, x), (x, np.arange(10))) for m in ("full", "same", "valid")]
[np.correlate(a, b, m) for a, b in ((x, c), (v, x), (u, c), (z, z[:3]), (u[:2], z)) for m in ("full", "same", "valid")]
np.polyval(c, x), np.polyval(v, s), np.polyval(u, [1, 2]), np.polyval([2], x), np.polyval(c, z)
np.polyder(v), np.polyint(u, 2, [s, 1]), np.polyint(u), np.polyadd(u, c), np.polysub(v, 1), np.polymul(u, c)
[a * sum(i) for i, a in np.ndenumerate(A)], [a * a for a in np.nditer(A.T)], [a * b for a, b in np.nditer([A, c])]
np.polyfit(grid, v, 2), np.polyfit(x, x**3, 1, w=2 + x), np.polyfit(grid, A.T, 1), P.polynomial.polyfit(grid, v, 1)
np.apply_along_axis(lambda a: a @ a, 0, A), np.apply_along_axis(np.outer, 1, T, u), np.apply_along_axis(lambda a: a * s, 1, C), np.apply_over_axes(np.sum, T, [0, 2])
""" + "".join(
    f"{f}val(x, c), {f}val(s, v), {f}val(u, A), {f}val(v, A, tensor=False), {f}vander(u, 3), "
    f"{f}val2d(u, w, C), {f}grid2d(u, v, C), {f}val3d(s, t, s, T), {f}grid3d(s, u, t, T), "
    f"{f}der(A, 2, s, 1), {f}int(v, 2, [1, s], 0.5, t), {f}int(u[:1])\n"
    for f in (
        "P.polynomial.poly",
        "P.chebyshev.cheb",
        "P.legendre.leg",
        "P.laguerre.lag",
        "P.hermite.herm",
        "P.hermite_e.herme",
    )
)

LINEAR_ALGEBRA = """
np.linalg.solve(C, u), np.linalg.solve(C, A), np.linalg.solve(S, u), np.linalg.solve(S, C), np.linalg.solve(B, B.mT), np.linalg.solve(B, [1, 2])
np.linalg.solve(L[1:5, 1:5], A.T)
np.linalg.solve(np.stack([L, L.T])[:, 1:5, 1:5], v)
np.linalg.solve(np.diag(z + 2) + np.eye(4, k=-1), c)
np.linalg.solve(np.diag(x[:5] + 3) + np.eye(5, k=1) - np.diag(v, -1), x[7:])
np.linalg.inv(S), np.linalg.inv(B), np.linalg.inv([[s]]), np.linalg.inv(L[1:5, 1:5]), np.linalg.inv([[z[0], 3], [3, s]])
np.linalg.det(S), np.linalg.det(B), np.linalg.det(L[:4, :4]), np.linalg.det([[s, 1], [t, 0]]), np.linalg.slogdet(B), np.linalg.slogdet(-S)
np.linalg.det(L) / 1000, np.linalg.slogdet(L)
np.linalg.det(np.stack([L, L * L])[:, 1:, :5]) / 1e6
np.linalg.cholesky(S @ S.T), np.linalg.cholesky(B, upper=True), np.linalg.cholesky(np.outer(z, z.conj())[:2, :2] + np.eye(2))
[np.linalg.matrix_power(B / 3, n) for n in (0, 1, 2, 5, -2)], np.linalg.matrix_rank(A)
np.linalg.tensorsolve(L[1:5, 1:5].reshape(4, 2, 2), v), np.linalg.tensorinv(L[1:5, 1:5].reshape(2, 2, 4))
np.linalg.lstsq(C[:, :2], u), np.linalg.lstsq(np.ones((3, 2)), A, rcond=None), np.linalg.lstsq(L[:, :3], x[:6])[:3], np.linalg.lstsq(S[:2], [1, 2])[0]
np.linalg.pinv(S[:2]), np.linalg.pinv(B)
"""

QUERIES = """
np.shape(A), np.ndim(s), np.size(A, 1), np.size(x[x > 0]), np.shape([u, w]), np.isscalar(s), np.iterable(u), np.isfortran(A.T)
np.zeros(1, np.result_type(x, 1j)), np.zeros(1, np.common_type(x)), np.can_cast(x, int), np.finfo(s).eps, np.shares_memory(u, x), np.may_share_memory(u, w)
[type(text) is str for text in (np.array2string(x), np.array_str(x), np.array_repr(x), np.format_float_positional(s), np.format_float_scientific(s))]
b = u.copy(); b.setflags(write=False); b.flags.writeable, b
np.unstack(A, axis=1), np.unique(x, equal_nan=False), np.unique_counts(u)
np.cumulative_sum(A, axis=1, include_initial=True), np.cumulative_prod(u)
np.matvec(B, u[:2]), np.vecmat(z[:3], C)
"""

# Lines for functions that only some versions of NumPy have.
BY_VERSION = {
    "minmax": "np.minmax(x), np.minmax(A, 0, initial=(0.0, 0.5))",
    "top_k": "np.top_k(u, 2)",
}

LINES = [
    line
    for table in (
        *(CREATION, FILLING, MOVEMENT, PADDING, REDUCTIONS, UFUNC_METHODS, PIECEWISE, ORDERING),
        *(PRODUCTS, CALCULUS, LINEAR_ALGEBRA, QUERIES),
    )
    for line in table.strip().splitlines()
] + [line for name, line in BY_VERSION.items() if hasattr(np, name)]


def function_of(line):
    """The function of x that runs a line and returns its last expression."""
    *statements, result = map(ast.unparse, ast.parse(line).body)
    words = set(re.findall(r"\w+", line))
    operands = [f"{name} = {value}" for name, value in OPERANDS.items() if name in words]
    namespace = dict(CONSTANTS, __name__=__name__)
    exec("def f(x): " + "; ".join([*operands, *statements, f"return {result}"]), namespace)
    return namespace["f"]
