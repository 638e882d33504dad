"""Make `torch.compile` take a call of an op as one step of its graph.

Its first stage, Dynamo, interprets Python bytecode, and cannot follow ours. The next stage runs
each step on symbolic tensors, where the bridge works as it does on real ones. Dynamo may be the
first to show portops a tensor, so the marks that it looks for are set without importing PyTorch.
"""

from __future__ import annotations

import sys
import weakref
from typing import Any

from portops._core.op import Op
from portops._core.tree import tree_map

#: Graphs can hold numbers but not ops.
_BY_ID: weakref.WeakValueDictionary[int, Op[..., Any]] = weakref.WeakValueDictionary()


def _concrete(value: Any) -> Any:
    """Fix a symbolic size or number. PyTorch compiles again when it changes."""
    torch = sys.modules["torch"]
    if isinstance(value, torch.Tensor) and any(type(size) is not int for size in value.shape):
        return value.expand([int(size) for size in value.shape])
    kind = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}.get(type(value))
    return value if kind is None else kind(value)


def _step(op_id: int, *args: Any, **kwargs: Any) -> Any:
    args, kwargs = tree_map(_concrete, (args, kwargs))
    return _BY_ID[op_id](*args, **kwargs)


def _prepare(op: Op[..., Any]) -> bool:
    """Tell whether `op` may go in a graph, and get ready for that. Dynamo really runs this."""
    sys.modules["torch"].compiler.allow_in_graph(_step)
    _BY_ID[id(op)] = op
    # A graph would repeat one draw, and would not see `config.train` change.
    return not {"rng", "train"} & set(op.parameters.names)


def _call(op: Op[..., Any], args: Any, kwargs: Any) -> Any:
    return op(*args, **kwargs)


def _traced_call(op: Op[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if _prepare(op):
        return _step(id(op), *args, **kwargs)
    import torch  # noqa: PLC0415 - only Dynamo reads this function

    return torch.compiler.disable(_call)(op, args, kwargs)


def mark_ops() -> None:
    """Have Dynamo read `_traced_call` in the place of each kind of op's ``__call__``."""
    _prepare._dynamo_marked_constant = True  # type: ignore[attr-defined]
    kinds = [Op]
    for kind in kinds:
        kinds += kind.__subclasses__()
        kind.__call__._torchdynamo_inline = _traced_call  # type: ignore[attr-defined]
