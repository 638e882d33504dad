"""Time `expm` and `sqrtm` with their VJPs, and show each matrix function's errors at ties.

    python -m benchmarks.matrix_functions [speed] [errors]

Times are of the CPU, summed over threads. A peer that is not installed is left out.
"""

import importlib.util
import sys
import time

import mpmath as mp
import numpy as np

import portops as po
from conformance.accuracy import matrices

COUNT = 10_000


def _portops():
    functions = {name: getattr(po.linalg, name) for name in ("expm", "sqrtm", "logm")}
    functions["polar"] = lambda a: po.linalg.polar(a).u
    functions["hermitian log"] = lambda a: po.linalg.hermitian_function(po.log, a)
    return functions, np.asarray, po.jvp, lambda f: lambda a, g: po.vjp(f, a)[1](g)


def _through_eigh(library, f):
    """Return what a user of a peer writes for a Hermitian matrix, for want of the function."""

    def function(a):
        w, v = library.linalg.eigh((a + a.mT) / 2)
        return (v * f(w)[..., None, :]) @ v.mT

    return function


def _jax():
    import jax
    import jax.numpy as jnp
    from jax.scipy import linalg

    jax.config.update("jax_enable_x64", True)
    functions = {
        "expm": linalg.expm,
        "sqrtm": jnp.vectorize(linalg.sqrtm, signature="(n,n)->(n,n)"),
        "sqrtm by eigh": _through_eigh(jnp, jnp.sqrt),
        "polar": lambda a: linalg.polar(a, method="svd")[0],
        "hermitian log": _through_eigh(jnp, jnp.log),
    }

    def with_vjp(f):
        compiled = jax.jit(lambda a, g: ((pair := jax.vjp(f, a))[0], pair[1](g)))
        return lambda a, g: jax.block_until_ready(compiled(a, g))

    return {name: jax.jit(f) for name, f in functions.items()}, jnp.asarray, jax.jvp, with_vjp


def _torch():
    import torch

    functions = {
        "expm": torch.linalg.matrix_exp,
        "sqrtm by eigh": _through_eigh(torch, torch.sqrt),
        "hermitian log": _through_eigh(torch, torch.log),
    }

    def with_vjp(f):
        return lambda a, g: torch.autograd.grad(f(a.requires_grad_()), a, g)

    return functions, torch.asarray, torch.func.jvp, with_vjp


def _seconds(call, *args):
    times = []
    for _ in range(6):  # the first calls compile
        start = time.process_time()
        call(*args)
        times.append(time.process_time() - start)
    return min(times)


def print_speeds(libraries):
    half, g = matrices.random_matrix(0, 2, COUNT, 3, 3)
    inputs = {"expm": half, "sqrtm": half @ half.mT + 0.1 * np.eye(3)}
    print(f"Value and VJP of {COUNT} 3x3 matrices in float64")
    for name in ("expm", "sqrtm", "sqrtm by eigh"):
        for library, (functions, convert, _, with_vjp) in libraries.items():
            if name in functions:
                args = convert(inputs[name.split()[0]]), convert(g)
                try:
                    shown = f"{1e3 * _seconds(with_vjp(functions[name]), *args):.1f} ms"
                except NotImplementedError:
                    shown = "no derivative"
                print(f"  {name:15}{library:9}{shown}")


def _errors(f, convert, jvp, a, directions, truth):
    a, first, second = map(convert, (a, *directions))
    try:
        found = f(a), *jvp(lambda a: jvp(f, (a,), (first,))[1], (a,), (second,))
    except NotImplementedError:
        found = (f(a),)
    return list(map(matrices.relative_error, found, truth))


def print_errors(libraries):
    truths = {**matrices.TRUTH, "hermitian log": matrices.hermitian(mp.log)}
    cases = [2 * np.eye(3), *map(matrices.nearly_tied, matrices.GAPS)]
    cases += [matrices.nearly_tied(0.0, coupling=1.0)]
    directions = matrices.random_matrix(1, 2, 3, 3)
    print(
        "Worst relative error of the value and two derivatives: at ties, near them, and defective"
    )
    for name, function in truths.items():
        wanted = [(a, directions, matrices.derivatives(function, a, *directions)) for a in cases]
        for library, (functions, convert, jvp, _) in libraries.items():
            if name in functions:
                worst = np.max([_errors(functions[name], convert, jvp, *x) for x in wanted], axis=0)
                print(f"  {name:15}{library:9}" + "".join(f"{each:9.0e}" for each in worst))


def main(parts):
    loaders = {"portops": _portops, "jax": _jax, "torch": _torch}
    libraries = {name: load() for name, load in loaders.items() if importlib.util.find_spec(name)}
    for part in parts or ("speed", "errors"):
        {"speed": print_speeds, "errors": print_errors}[part](libraries)


if __name__ == "__main__":
    main(sys.argv[1:])
