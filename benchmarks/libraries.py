"""How each library differentiates a whole program. `lib` has its own best op under each name."""

from functools import partial
from types import SimpleNamespace

import numpy as np

#: In place of a count of differentiated arguments: the Jacobian at each row of the only one.
JACOBIANS = None


def _root_by_eigh(library, a):
    """Stand in for `sqrtm`, which PyTorch lacks and JAX cannot differentiate."""
    w, v = library.linalg.eigh(a)
    return (v * library.sqrt(w)[..., None, :]) @ v.mT


class Library:
    array = to_numpy = staticmethod(np.asarray)

    def derivative(self, function, count):
        """Return a function that gives a tuple of derivatives, ready when it returns."""
        if count is JACOBIANS:
            return self.compiled(lambda rows: (self.jacobians(function)(rows),))
        return self.gradient(function, tuple(range(count)))

    def gradient(self, loss, moving):
        return self.compiled(self.grad(loss, moving))


class Portops(Library):
    def __init__(self):
        import portops as po

        self.grad, self.compiled = po.grad, po.fuse
        self.jacobians = lambda function: po.vmap(po.jacobian(function))
        self.lib = SimpleNamespace(
            **{name: getattr(po, name) for name in {*po.__all__, "linalg"}},
            fft2=partial(po.fft.fftn, axes=(-2, -1)),
            solve_lower=partial(po.linalg.solve_triangular, lower=True),
            expm=po.linalg.expm,
            sqrtm=po.linalg.sqrtm,
        )


class JaxJit(Library):
    def __init__(self):
        import jax
        import jax.numpy as jnp

        jax.config.update("jax_enable_x64", True)
        self.jax, self.grad, self.array = jax, jax.grad, jnp.asarray
        self.jacobians = lambda function: jax.vmap(jax.jacrev(function))
        activations = "sigmoid", "softplus", "softmax", "log_softmax", "logsumexp"
        own = {name: getattr(jax.nn, name) for name in activations} | {
            "scan": jax.lax.scan,
            "gelu": partial(jax.nn.gelu, approximate=False),
            "layer_norm": jax.nn.standardize,
            "logcumsumexp": jax.lax.cumlogsumexp,
            "segment_sum": jax.ops.segment_sum,
            "fft2": jnp.fft.fft2,
            "solve_lower": partial(jax.scipy.linalg.solve_triangular, lower=True),
            "expm": jax.scipy.linalg.expm,
            "sqrtm": partial(_root_by_eigh, jnp),
        }
        self.lib = SimpleNamespace(**vars(jnp) | own)

    def compiled(self, function):
        jitted = self.jax.jit(function)
        return lambda *args: self.jax.block_until_ready(jitted(*args))


class Torch(Library):
    def __init__(self):
        import torch
        from torch.nn import functional

        def scan(step, carry, xs):
            ys = []
            for x in xs:
                carry, y = step(carry, x)
                ys.append(y)
            return carry, torch.stack(ys)

        def segment_sum(x, segments, count):
            return x.new_zeros((count, *x.shape[1:])).index_add_(0, segments, x)

        self.torch, self.array = torch, torch.tensor
        self.jacobians = lambda function: torch.func.vmap(torch.func.jacrev(function))
        own = {
            "scan": scan,
            "roll": lambda x, by, axis: torch.roll(x, by, axis),
            "take": lambda x, indices, axis: torch.index_select(x, axis, indices),
            "permute_dims": torch.permute,
            "cumulative_sum": lambda x, axis: torch.cumsum(x, axis),
            "cumulative_prod": lambda x, axis: torch.cumprod(x, axis),
            # PyTorch's own has no derivative.
            "floor_divide": lambda x, y: torch.floor_divide(x.detach(), y.detach()),
            "softplus": functional.softplus,
            "softmax": lambda x: torch.softmax(x, -1),
            "log_softmax": lambda x: torch.log_softmax(x, -1),
            "gelu": functional.gelu,
            "layer_norm": lambda x: functional.layer_norm(x, x.shape[-1:]),
            "segment_sum": segment_sum,
            "fft2": torch.fft.fft2,
            "solve_lower": lambda a, b: torch.linalg.solve_triangular(a, b, upper=False),
            "expm": torch.linalg.matrix_exp,
            "sqrtm": partial(_root_by_eigh, torch),
        }
        self.lib = SimpleNamespace(**vars(torch) | own)

    def to_numpy(self, x):
        return x.detach().cpu().numpy()

    def compiled(self, function):
        return function

    def gradient(self, loss, moving):
        loss = self.compiled(loss)

        def run(*args):
            args = [x.detach().requires_grad_(at in moving) for at, x in enumerate(args)]
            return self.torch.autograd.grad(loss(*args), [args[at] for at in moving])

        return run


class TorchCompile(Torch):
    def compiled(self, function):
        self.torch.compiler.reset()
        return self.torch.compile(function, dynamic=False)


LIBRARIES = {"portops": Portops, "jax.jit": JaxJit, "torch": Torch, "torch.compile": TorchCompile}
