"""An op that is given containers of arrays, as an op of their leaves."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from portops._core.backend import device_of, is_array
from portops._core.derivatives import Derivatives, Positions
from portops._core.namespace import Namespace
from portops._core.op import Op
from portops._core.operation import Tier
from portops._core.signature import Values
from portops._core.tree import Branch, as_one_leaf, flatten, flatten_like, paths, unflatten


class _Derivatives(Derivatives):
    """Runs the op's own rules, each once for a whole container."""

    op: _OfLeaves

    def _owners(self, positions: Sequence[int]) -> Positions:
        return tuple(dict.fromkeys(self.op.owners[at] for at in positions))

    def varying(self, positions: Sequence[int]) -> Positions:
        varying = self.op.inner.derivatives.varying(self._owners(positions))
        return tuple([at for at in positions if self.op.owners[at] in varying])

    def needs(self, positions: Positions, count: int) -> tuple[set[int], bool]:
        arguments = len(self.op.structure.children)
        kept, keeps_out = self.op.inner.derivatives.needs(self._owners(positions), arguments)
        return {at for at, owner in enumerate(self.op.owners) if owner in kept}, keeps_out

    def vjp_shares(
        self, xp: Namespace, positions: Positions, g: Any, values: Values, out: Any
    ) -> list[Any]:
        inner, owners = self.op.inner, self._owners(positions)
        shares = inner.derivatives.vjp_shares(xp, owners, g, self.op.nested(values), out)
        by_owner, leaves = dict(zip(owners, shares, strict=True)), []
        for at, branch in enumerate(self.op.structure.children):
            what = f"{inner.name}: the cotangent of {inner.parameters.name_at(at)}"
            leaves += flatten_like(branch, by_owner.get(at), what)
        return [leaves[at] for at in positions]

    def jvp_shares(
        self, xp: Namespace, positions: Positions, tangents: Values, values: Values, out: Any
    ) -> list[Any]:
        given, owners = dict(zip(positions, tangents, strict=True)), self._owners(positions)
        leaves = [
            given[at]
            if at in given
            else _zero_tangent(xp, x)
            if self.op.owners[at] in owners
            else None
            for at, x in enumerate(values)
        ]
        nested = tuple(map(self.op.nested(tuple(leaves)).__getitem__, owners))
        return self.op.inner.derivatives.jvp_shares(xp, owners, nested, self.op.nested(values), out)


def _zero_tangent(xp: Namespace, value: Any) -> Any:
    if is_array(value) and xp._info(value.dtype).inexact:
        return xp.zeros(value.shape, dtype=value.dtype, device=device_of(value))
    return 0.0 if isinstance(value, float) or getattr(value, "_weak", False) else None


class _OfLeaves(Op[..., Any]):
    derivatives_type = _Derivatives
    takes_containers = False

    def __init__(self, inner: Op[..., Any], structure: Branch) -> None:
        def forward(xp: Namespace, /, *leaves: Any) -> Any:
            return self._call(inner.forward, xp, *leaves)

        super().__init__(
            forward,
            name=inner.name,
            accepts=inner.accepts,
            composite=inner.tier is Tier.COMPOSITE,
            primitive=inner.tier is Tier.PRIMITIVE,
            widen=inner.widen,
            fusible=inner.fusible,
            lift_scalars=inner.lift_scalars,
        )
        self.inner, self.structure = inner, structure
        named = [
            (at, path)
            for at, branch in enumerate(structure.children)
            for path in paths(branch, inner.parameters.name_at(at))
        ]
        #: For each leaf, the position of the argument that it is in.
        self.owners = [at for at, _ in named]
        self.parameters.name_at = [path for _, path in named].__getitem__  # type: ignore[method-assign, assignment]
        is_whole = [structure.children[owner] is None for owner in self.owners]
        self.operands = {
            at for at, x in enumerate(self.owners) if is_whole[at] and x in inner.operands
        }
        # A container may hold indices and masks beside what is differentiated.
        self.discrete = {
            at for at, x in enumerate(self.owners) if not is_whole[at] or x in inner.discrete
        }
        self.stand_ins = {name: partial(self._call, x) for name, x in inner.stand_ins.items()}
        if check := inner.check_rule:
            self.defcheck(lambda xp, leaves: check((), xp, self.nested(leaves), None))
        if shapes := inner.shape_rule:
            self.defshape(lambda xp, leaves: shapes((), xp, self.nested(leaves), None))
        if batch := inner.batch_rule:
            self.defbatch(lambda size, xp, leaves: batch((size,), xp, self.nested(leaves), None))

    def nested(self, leaves: Values) -> Values:
        """Return the arguments of the op itself."""
        return unflatten(self.structure, leaves)

    def _call(self, function: Callable[..., Any], xp: Namespace, *leaves: Any) -> Any:
        return self.inner.parameters.call(function, xp, *self.nested(leaves))

    def sources(self) -> list[Any]:
        kinds = [each.kind for each in self.structure.children if each is not None]
        return [self.inner, *kinds]


def on_leaves(op: Op[..., Any], values: Values) -> Any:
    """Call `op` with the leaves of the containers among its values."""
    leaves, structure = flatten(values, as_one_leaf)
    try:
        of_leaves = op.derived(_OfLeaves, structure)
    except TypeError:  # a setting cannot be hashed
        of_leaves = _OfLeaves(op, structure)  # type: ignore[arg-type]
    return of_leaves(*leaves)
