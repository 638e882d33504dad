from pathlib import Path

import nox

nox.options.sessions = ["tests(numpy)"]

PORTOPS = Path(__file__).resolve().parents[2]  # in your project, a released version


@nox.session
@nox.parametrize(
    ("backends", "packages"),
    [
        nox.param("numpy,numpy-jit,array-api-strict,no-float64", [], id="numpy"),
        nox.param("torch", ["torch==2.13.0"], id="torch"),
        nox.param("jax", ["jax"], id="jax"),
        nox.param("dask", ["dask[array]"], id="dask"),
    ],
)
def tests(session, backends, packages):
    session.install(f"{PORTOPS}[jit,testing]", ".", "pytest", "scipy", *packages)
    session.run("pytest", f"--portops-backend={backends}", *session.posargs)
