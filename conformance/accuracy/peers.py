"""The same functions in PyTorch and JAX, differentiated by their own autodiff."""

import functools
from importlib.util import find_spec

import numpy as np


def _find(name, modules, renamed):
    if name in renamed:
        return renamed[name]
    return next((getattr(each, name) for each in modules if hasattr(each, name)), None)


def _log_prob(make):
    return lambda x, *parameters: make(*parameters).log_prob(x)


def _torch_distributions():
    from torch import distributions as d

    return {
        "norm.logpdf": lambda: d.Normal(0, 1),
        "expon.logpdf": lambda: d.Exponential(1),
        "lognorm.logpdf": lambda s: d.LogNormal(0, s),
        "weibull_min.logpdf": lambda c: d.Weibull(1, c),
        "gamma.logpdf": lambda a: d.Gamma(a, 1),
        "chi2.logpdf": d.Chi2,
        "beta.logpdf": d.Beta,
        "t.logpdf": d.StudentT,
        "poisson.logpmf": d.Poisson,
        "binom.logpmf": d.Binomial,
        "nbinom.logpmf": lambda n, p: d.NegativeBinomial(n, 1 - p),
    }


def _torch(name, columns, names):
    import torch
    from torch.nn import functional

    renamed = {
        "log_sigmoid": functional.logsigmoid,
        "hard_sigmoid": functional.hardsigmoid,
        "huber_loss": functools.partial(functional.huber_loss, reduction="none"),
        "poisson_nll": functools.partial(functional.poisson_nll_loss, reduction="none"),
        "binary_cross_entropy": functools.partial(
            functional.binary_cross_entropy_with_logits, reduction="none"
        ),
        **{f"stats.{name}": _log_prob(make) for name, make in _torch_distributions().items()},
    }
    function = _find(name, (torch.special, functional, torch), renamed)
    inputs = [torch.tensor(column, requires_grad=True) for column in columns]
    found = {(): function(*inputs)}
    for name in names[1:]:
        lower, slope = found[name[:-1]], None
        if lower.requires_grad:
            x = inputs[name[-1]]
            (slope,) = torch.autograd.grad(lower.sum(), x, create_graph=True, allow_unused=True)
        found[name] = torch.zeros_like(lower) if slope is None else slope
    return [found[name].detach().numpy() for name in names]


def _jax(name, columns, names):
    import jax
    from jax.scipy import special, stats

    from portops.testing._targets import TARGETS

    renamed = {
        "gelu": functools.partial(jax.nn.gelu, approximate=False),
        "log1mexp": lambda x: jax.nn.log1mexp(-x),
    }
    modules = jax.numpy, jax.nn, special, jax.lax
    if name.startswith("stats."):
        _, family, name = name.split(".")
        modules = [getattr(stats, family, None)]
    function = _find(name, modules, renamed)
    found = {(): function}
    for name in names[1:]:
        found[name] = jax.grad(found[name[:-1]], name[-1])
    with TARGETS["jax"].running():
        return [np.asarray(jax.vmap(found[name])(*columns)) for name in names]


PEERS = {"PyTorch": ("torch", _torch), "JAX": ("jax", _jax)}


def installed_peers():
    return [peer for peer, (module, _) in PEERS.items() if find_spec(module)]


def too_slow(peer, record, x):
    """Tell where not to try a peer: PyTorch's polygamma counts up from a negative `x` by ones."""
    return (x < -(2**20)) & ((peer, record.name) == ("PyTorch", "digamma"))


def peer_results(peer, record, columns, names):
    """Return a peer's quantities, or None if it has no such function with such derivatives."""
    evaluate = PEERS[peer][1]
    typical = [np.linspace(*interval, 9)[1:-1] for interval in record.typical]
    columns = [np.where(too_slow(peer, record, x), np.nan, x) for x in columns]
    try:
        (theirs,) = evaluate(record.name, typical, [()])
        # The same name need not mean the same function.
        if np.allclose(theirs, record.function(*typical), rtol=1e-5, atol=1e-8, equal_nan=True):
            return evaluate(record.name, columns, names)
    except (TypeError, ValueError, RuntimeError):
        pass
    return None
