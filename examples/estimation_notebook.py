"""From a dense Jacobian to a parameter estimate: `marimo edit examples/estimation_notebook.py`."""

import marimo

app = marimo.App()


@app.cell
def _():
    import marimo as mo
    import numpy as np
    from matplotlib.figure import Figure
    from scipy.optimize import Bounds

    import lifter

    return Bounds, Figure, lifter, mo, np


@app.cell(hide_code=True)
def _(mo):
    mo.md(r"""
    # From a dense Jacobian to an estimate

    A rod is heated by a current that depends on the resistance of the whole rod. At $n$ points,
    with both ends held at zero, its temperatures $x$ satisfy

    $$x_{i-1} - 2x_i + x_{i+1} + \lambda \frac{e^{-x_i}}{s^2} = 0, \qquad s = \sum_j e^{-x_j}.$$

    We will recover $\lambda$ from noisy measurements of $x$.
    """)
    return


@app.cell
def _(np):
    def heating(x, lam):
        s = np.sum(np.exp(-x))
        u = np.pad(x, 1)
        return u[:-2] - 2 * x + u[2:] + lam * np.exp(-x) / s**2

    return (heating,)


@app.cell(hide_code=True)
def _(mo):
    size = mo.ui.slider(steps=[20, 50, 100, 200, 500, 1000], value=50, label="n", show_value=True)
    noise = mo.ui.slider(0.0, 0.1, step=0.005, value=0.03, label="noise", show_value=True)
    mo.hstack([size, noise], justify="start")
    return noise, size


@app.cell
def _(heating, lifter, mo, np, size):
    n = size.value
    dense = lifter.jacobian(heating)(np.zeros(n), 2.0)
    mo.md(f"""
    ## The Jacobian is dense

    Every equation reads $s$, and $s$ reads every $x_j$. So the Jacobian has all of its
    **{dense.nnz:,}** entries, and factoring it takes $O(n^3)$ operations.
    """)
    return dense, n


@app.cell
def _(heating, lifter, mo, n, np):
    lifted = lifter.lift("s")(heating)
    sparse = lifted.lifted_jacobian(np.zeros(n), 2.0)
    mo.md(
        f"## The program is not\n\nLifting makes $s$ an unknown with an equation of its own, which "
        f"leaves **{sparse.nnz:,}** entries.\n\n```python\n{lifted.source}\n```"
    )
    return lifted, sparse


@app.cell(hide_code=True)
def _(Figure, dense, sparse):
    patterns = Figure(figsize=(7, 3.6), layout="constrained")
    for _axes, _matrix, _title in zip(
        patterns.subplots(1, 2), (dense, sparse), ("as written", "lifted"), strict=True
    ):
        _axes.imshow(_matrix.toarray() != 0, cmap="Blues", vmin=0, vmax=1.3)
        _axes.set_title(f"{_title}: {_matrix.nnz:,} entries")
    patterns  # noqa: B018 (a cell shows its last value)
    return


@app.cell
def _(dense, mo, n, np, sparse):
    _a = sparse.toarray()
    schur_error = abs(_a[:n, :n] - np.outer(_a[:n, n], _a[n, :n]) / _a[n, n] - dense).max()
    mo.md(f"""
    Nothing is lost: eliminating $s$ gives the dense Jacobian back, to {schur_error:.0e}.

    ## The estimate

    The data are the solution at $\\lambda = 2$ plus noise. We seek the $x$ and $\\lambda \\ge 0$
    that satisfy the equations and come closest. `minimize` hands the solver exact sparse first and
    second derivatives of the lifted problem.
    """)
    return (schur_error,)


@app.cell
def _(Bounds, lifted, lifter, n, noise, np):
    truth = lifter.solve(lifted, np.zeros(n), args=(2.0,)).x
    data = truth + noise.value * np.random.default_rng(0).standard_normal(n)
    result = lifter.minimize(
        lambda p: np.sum((p[:n] - data) ** 2),
        np.append(np.zeros(n), 1.0),
        bounds=Bounds(np.append(np.full(n, -np.inf), 0.0), np.inf),
        constraints={"type": "eq", "fun": lambda p: lifted(p[:n], p[n])},
    )
    return data, result, truth


@app.cell(hide_code=True)
def _(Figure, data, mo, n, np, result, truth):
    _position = np.arange(1, n + 1) / (n + 1)
    picture = Figure(figsize=(7, 3.6), layout="constrained")
    _axes = picture.subplots()
    _axes.plot(_position, data, ".", color="0.55", label="data")
    _axes.plot(_position, result.x[:n], linewidth=2, label=f"fit, λ = {result.x[n]:.3f}")
    _axes.plot(_position, truth, "k--", linewidth=1, label="truth, λ = 2")
    _axes.set(xlabel="position", ylabel="temperature x")
    _axes.legend(frameon=False)
    mo.vstack([picture, mo.md(f"`{result.method}`, {result.nit} iterations. {result.message}")])
    return


if __name__ == "__main__":
    app.run()
