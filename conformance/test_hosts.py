"""Each record again, with PyTorch's or JAX's own transforms in the place of portops'."""

from contextlib import contextmanager
from unittest import mock

import pytest

import portops as po
from conformance import test_cases
from conformance.driver import Refusals, only, trials
from conformance.record import Edge
from portops._core.tree import tree_map
from portops.testing import _probe

# PyTorch's forward mode calls its own deprecated functions.
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:torch")


class Torch:
    def __init__(self):
        import torch

        self.grad, self.vjp, self.vmap = torch.func.grad, torch.func.vjp, torch.vmap
        self.jvp = lambda f, primals, tangents: torch.func.jvp(f, (*primals,), (*tangents,))
        self.jit = lambda f: f


class Jax:
    """Its cotangents are the conjugates of portops' and PyTorch's."""

    def __init__(self):
        import jax

        self.jax, self.jit, self.vmap = jax, jax.jit, jax.vmap

    def grad(self, f):
        return self.jit(lambda x: self.jax.grad(f)(x).conj())

    def jvp(self, f, primals, tangents):
        return self.jax.jvp(f, (*primals,), (*tangents,))

    def vjp(self, f, *primals):
        def conjugate(tree):
            return tree_map(lambda x: x.conj(), tree)

        out, pullback = self.jax.vjp(f, *primals)
        return out, lambda g: conjugate(pullback(conjugate(g)))


HOSTS = {"torch": Torch, "jax": Jax}


def on_hosts(test):
    test.backends = HOSTS
    return test


@contextmanager
def transforms_of(target):
    host = HOSTS[target.name]()
    ours = po.jvp

    def jvp(f, primals, tangents):  # with no tangents, it serves only to make portops' tracers
        return (ours if tangents[0] is None else host.jvp)(f, primals, tangents)

    with (
        mock.patch.multiple(po, grad=host.grad, jvp=jvp),
        mock.patch.multiple(_probe, vjp=host.vjp, jvp=jvp),
    ):
        yield host


@on_hosts
def test_host_derivatives(record, portops_target):
    for kind in record.dtypes.split():
        trial = trials(record, kind)[0]
        if len([probe.outputs for probe in trial.probes]) == 1:  # NumPy's answers come first
            continue
        with transforms_of(portops_target) as host, Refusals(record, portops_target).allowed():
            jit = None if record.data_dependent else host.jit
            trial.check_on(portops_target, "float64", order=2, transform=jit)


@on_hosts
@only(lambda record: not record.data_dependent)
def test_host_vmap(record, portops_target):
    trial = trials(record, record.dtypes.split()[0])[0]

    def mapped(f):
        def second_of_two(*arrays):
            return [y[1] for y in host.vmap(f)(*[po.stack([x, x]) for x in arrays])]

        return host.jit(second_of_two) if trial.value.inputs else f

    assert all(probe.outputs for probe in trial.probes)  # NumPy's answers come first
    with transforms_of(portops_target) as host:
        trial.check_on(portops_target, "float64", order=1, transform=mapped)


@on_hosts
@only(lambda record: any(isinstance(case, Edge) for case in record.cases))
def test_host_edges(record, portops_target):
    with transforms_of(portops_target):
        test_cases.test_edges(record, portops_target)
