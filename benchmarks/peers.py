"""How each library runs a case, the way its own users would."""

from functools import partial
from types import SimpleNamespace

import numpy as np


def as_tuple(out):
    return out if isinstance(out, tuple) else (out,)


def _interpolate(p, x, y):
    return p * x + (1 - p) * y


class Peer:
    """`forward` and `with_vjp` return functions whose results are ready when they return."""

    array = staticmethod(np.asarray)
    to_numpy = staticmethod(np.asarray)

    def forward(self, case, args):
        return partial(self.compiled(case, partial(case.function, self.lib)), *args)

    def compiled(self, case, function):
        return function

    def with_vjp(self, case, args, cotangents):
        count = case.differentiated

        def both(cotangents, *args):
            def function(*moving):
                return case.function(self.lib, *moving, *args[count:])

            out, pullback = self.vjp(function, *args[:count])
            return *as_tuple(out), *pullback(cotangents if len(cotangents) > 1 else cotangents[0])

        return partial(self.compiled(case, both), cotangents, *args)


class Portops(Peer):
    """Ops are called plainly; only the "fused" suite asks for `fuse`."""

    def __init__(self):
        import portops as po

        self.lib = SimpleNamespace(
            **{name: getattr(po, name) for name in po.__all__},
            rrelu_given=lambda x, r: po.rrelu(x, r=r),
        )
        self.vjp = po.vjp

    def compiled(self, case, function):
        return self.lib.fuse(function) if case.suite == "fused" else function


class Numpy(Peer):
    def __init__(self):
        from scipy import special

        rng = np.random.default_rng(0)

        def logsumexp(x, axis):
            peak = x.max(axis, keepdims=True)
            return np.log(np.exp(x - peak).sum(axis)) + peak.squeeze(axis)

        def layer_norm(x, scale, shift):
            centred = x - x.mean(-1, keepdims=True)
            variance = (centred * centred).mean(-1, keepdims=True)
            return centred / np.sqrt(variance + 1e-5) * scale + shift

        self.lib = SimpleNamespace(
            **{name: getattr(np, name) for name in ("clip", "sqrt", "exp", "sum", "mean")},
            linear_interpolate=_interpolate,
            rrelu=lambda x: np.where(
                x >= 0, x, x * (rng.random(x.shape, x.dtype) * (5 / 24) + 1 / 8)
            ),
            rrelu_given=lambda x, r: np.where(x >= 0, x, x * r),
            rsqrt=lambda x: 1 / np.sqrt(x),
            logsumexp=logsumexp,
            softmax=partial(special.softmax, axis=-1),
            log_softmax=partial(special.log_softmax, axis=-1),
            gelu=lambda x: x * special.ndtr(x),
            softplus=lambda x: np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))),
            log_ndtr=special.log_ndtr,
            layer_norm=layer_norm,
            cross_entropy=lambda x, labels: logsumexp(x, 1) - x[np.arange(len(x)), labels],
        )

    def with_vjp(self, case, args, cotangents):
        def both():
            out = case.function(self.lib, *args)
            return out, *case.numpy_vjp(*cotangents, out, *args)

        return both if case.numpy_vjp else None


class Torch(Peer):
    def __init__(self):
        import torch
        from torch.nn import functional

        self.torch = torch
        self.lib = SimpleNamespace(
            **{x: getattr(torch, x) for x in ("clip", "sqrt", "rsqrt", "exp", "sum", "mean")},
            linear_interpolate=lambda p, x, y: torch.lerp(y, x, p),
            rrelu=lambda x: functional.rrelu(x, training=True),
            rrelu_given=lambda x, r: torch.where(x >= 0, x, x * r),
            logsumexp=torch.logsumexp,
            softmax=lambda x: torch.softmax(x, -1),
            log_softmax=lambda x: torch.log_softmax(x, -1),
            gelu=functional.gelu,
            softplus=functional.softplus,
            log_ndtr=torch.special.log_ndtr,
            layer_norm=lambda x, scale, shift: functional.layer_norm(x, x.shape[-1:], scale, shift),
            cross_entropy=lambda x, labels: functional.cross_entropy(x, labels, reduction="none"),
        )

    def array(self, x):
        return self.torch.tensor(x)

    def to_numpy(self, x):
        return x.detach().numpy()

    def with_vjp(self, case, args, cotangents):
        moving = [x.detach().requires_grad_() for x in args[: case.differentiated]]
        forward = self.forward(case, [*moving, *args[case.differentiated :]])

        def both():
            out = as_tuple(forward())
            return *out, *self.torch.autograd.grad(out, moving, cotangents)

        return both


class TorchCompile(Torch):
    def compiled(self, case, function):
        self.torch.compiler.reset()
        return self.torch.compile(function, dynamic=False)


class JaxJit(Peer):
    def __init__(self):
        import jax
        import jax.numpy as jnp

        jax.config.update("jax_enable_x64", True)
        self.jax, self.vjp = jax, jax.vjp

        def rrelu(x):
            # The key depends on the data, or the slopes could be worked out while compiling.
            key = jax.random.key(x[0, 0].astype("uint32"))
            return jnp.where(x >= 0, x, x * jax.random.uniform(key, x.shape, x.dtype, 1 / 8, 1 / 3))

        def cross_entropy(x, labels):
            return jax.nn.logsumexp(x, 1) - jnp.take_along_axis(x, labels[:, None], 1)[:, 0]

        self.lib = SimpleNamespace(
            **{name: getattr(jnp, name) for name in ("clip", "sqrt", "exp", "sum", "mean")},
            **{x: getattr(jax.nn, x) for x in ("logsumexp", "softmax", "log_softmax", "softplus")},
            linear_interpolate=_interpolate,
            rrelu=rrelu,
            rrelu_given=lambda x, r: jnp.where(x >= 0, x, x * r),
            rsqrt=jax.lax.rsqrt,
            gelu=partial(jax.nn.gelu, approximate=False),
            log_ndtr=jax.scipy.special.log_ndtr,
            layer_norm=lambda x, scale, shift: jax.nn.standardize(x) * scale + shift,
            cross_entropy=cross_entropy,
        )

    def array(self, x):
        return self.jax.numpy.asarray(x).block_until_ready()

    def compiled(self, case, function):
        jitted = self.jax.jit(function)
        return lambda *args: self.jax.block_until_ready(jitted(*args))


PEERS = {
    "portops": Portops,
    "numpy": Numpy,
    "torch": Torch,
    "torch.compile": TorchCompile,
    "jax.jit": JaxJit,
}
