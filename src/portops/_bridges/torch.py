"""Ops as `torch.autograd.Function`s, for `backward`, `torch.func` and `torch.compile`."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import torch
from torch.autograd import forward_ad

from portops._bridges import dynamo
from portops._bridges.autodiff import Bridge, BridgedCall, substituted
from portops._core.backend import Backend
from portops._core.pullback import Pullback
from portops._core.results import map_outputs
from portops._core.signature import Values
from portops._core.trace import suspended
from portops._transforms.batch import BatchTrace
from portops._transforms.boundary import is_inexact, unshared


def _watches(values: Values) -> bool:
    # Under `torch.func`, a tensor does not show what the outer transforms want of it.
    if torch._C._are_functorch_transforms_active():
        return True
    tensors = [value for value in values if isinstance(value, torch.Tensor)]
    if torch.is_grad_enabled() and any(each.requires_grad for each in tensors):
        return True
    return forward_ad._current_level >= 0 and any(
        forward_ad.unpack_dual(each).tangent is not None for each in tensors
    )


def _conjugate(x: Any) -> Any:
    """PyTorch's cotangents are the conjugates of ours."""
    return x.conj().resolve_conj() if x is not None and x.is_complex() else x


def _own(results: Sequence[Any], given: Sequence[Any]) -> Values:
    """Return results that are no views, since those of a Function cannot be written to."""
    owned = unshared(results, given)
    return tuple([x if x is None or x._base is None else x.detach() for x in owned])


class _Op(torch.autograd.Function):
    """``apply(call, *tensors)`` gives the op's results as a tuple."""

    @staticmethod
    def forward(call: BridgedCall, *tensors: Any) -> Values:
        return _own(call.run(*tensors), tensors)

    @staticmethod
    def setup_context(ctx: Any, inputs: Values, output: Values) -> None:
        call, *tensors = inputs
        wanted = [at for at, need in zip(call.slots, ctx.needs_input_grad[1:], strict=True) if need]
        values = call.values(tensors)
        ctx.call = call
        ctx.pullback = call.op.derived(Pullback, (*wanted,), len(values), len(output))
        ctx.input_types = [(x.shape, x.dtype, x.device) for x in tensors]
        retained = ctx.pullback.retain(values, output)
        ctx.retained = BridgedCall(call.op, call.backend, retained)
        ctx.save_for_backward(*ctx.retained.arrays(retained))
        ctx.save_for_forward(*tensors, *output)
        ctx.mark_non_differentiable(*[x for x in output if x is not None and not is_inexact(x)])
        ctx.set_materialize_grads(False)

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Values:
        call, found = ctx.call, {}
        if all(each is None for each in gradients):
            return (None,) * len(ctx.needs_input_grad)
        if ctx.pullback.positions:
            given, retained = map(_conjugate, gradients), ctx.retained.values(ctx.saved_tensors)
            with suspended():
                pulled = ctx.pullback.apply(call.backend, (*given, *retained))
            found = dict(zip(ctx.pullback.positions, map(_conjugate, pulled), strict=True))
        # To PyTorch, None means that an input went unused, not that its gradient is zero.
        return None, *[
            torch.zeros(shape, dtype=dtype, device=device)
            if need and found.get(at) is None
            else found.get(at)
            for at, need, (shape, dtype, device) in zip(
                call.slots, ctx.needs_input_grad[1:], ctx.input_types, strict=True
            )
        ]

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Any) -> Values:
        # Forward mode is off in here, for outer transforms too: all that they can follow is a
        # nested Function. So every bit of arithmetic is left to `push`, which is one.
        call, count = ctx.call, len(tangents)
        values, outs = call.values(ctx.saved_tensors[:count]), ctx.saved_tensors[count:]
        given = {at: t for at, t in zip(call.slots, tangents, strict=True) if t is not None}
        pushed: Values = (None,) * len(outs)
        if (positions := call.op.derivatives.varying(list(given))) and any(map(is_inexact, outs)):
            moving = tuple([given[at] for at in positions])
            with suspended():
                pushed = call.op.derivatives.push(call.backend, positions, moving, outs, values)
        return tuple(
            (torch.zeros_like(out) if t is None else t) if is_inexact(out) else None
            for t, out in zip(pushed, outs, strict=True)
        )

    @staticmethod
    def vmap(info: Any, in_dims: Values, call: BridgedCall, *tensors: Any) -> tuple[Values, Values]:
        with suspended(), BatchTrace(info.batch_size) as trace:
            mapped = [at for at, axis in enumerate(in_dims[1:]) if axis is not None]
            boxes = [trace.box(tensors[at].movedim(in_dims[1 + at], 0)) for at in mapped]
            out = call.op.apply(call.backend, call.values(substituted(tensors, mapped, boxes)))
        outs = call.flatten(map_outputs(trace.unbox, out))
        return outs, tuple([None if each is None else 0 for each in outs])


class _QuickOp(_Op):
    """The older form of Function, which costs less to apply but is closed to `torch.func`."""

    setup_context = staticmethod(torch.autograd.Function.setup_context)

    @staticmethod
    def forward(ctx: Any, call: BridgedCall, *tensors: Any) -> Values:  # type: ignore[override]
        output = _Op.forward(call, *tensors)
        _Op.setup_context(ctx, (call, *tensors), output)
        return output


def _call(call: BridgedCall, values: Values) -> Any:
    op, tensors = call.op, call.arrays(values)
    if op.derivatives.detached:
        tensors = [each.detach() for each in tensors]
        if op.view:
            return tensors[0]
    function = _Op if torch._C._are_functorch_transforms_active() else _QuickOp
    return call.unflatten(function.apply(call, *tensors))


def _device_of(x: Any) -> Any:
    return x.device  # Dynamo can read this, unlike array-api-compat's


def attach(backend: Backend) -> None:
    """Make PyTorch differentiate ops by their rules."""
    Bridge(backend, _watches, _call).attach()
    backend.device_of = _device_of
    with suppress(AttributeError):  # private to PyTorch; graph breaks are slower without it
        dynamo.keep_out(torch._C._dynamo.eval_frame)
