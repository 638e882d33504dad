"""What type checkers are told of an op that gives one array."""

from __future__ import annotations

from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    ParamSpec,
    Protocol,
    TypeAlias,
    TypeVar,
    overload,
)

from portops._core.op import Op, P, R

if TYPE_CHECKING:
    from numpy.typing import NDArray

    class _Shaped(Protocol):
        @property
        def shape(self) -> Any: ...

    class _NumPys(Protocol):  # an array or a scalar, whose dtype the result may not have
        @property
        def __array_struct__(self) -> Any: ...

    Q = ParamSpec("Q")
    A = TypeVar("A", bound=_Shaped)
    # The same in each overload, or mypy would call the choice ambiguous.
    _Self: TypeAlias = Op[Concatenate[Any, Q], Any]


class ArrayOp(Op[P, R]):
    """An op whose result has the type of its first argument, if that is an array."""

    if TYPE_CHECKING:

        @overload  # type: ignore[override, no-overload-impl]
        def __call__(
            self: _Self[Q], x: _NumPys, /, *args: Q.args, **kwargs: Q.kwargs
        ) -> NDArray[Any]: ...
        @overload
        def __call__(self: _Self[Q], x: A, /, *args: Q.args, **kwargs: Q.kwargs) -> A: ...
        @overload
        def __call__(self: _Self[Q], x: Any, /, *args: Q.args, **kwargs: Q.kwargs) -> Any: ...
        @overload
        def __call__(self: _Self[Q], **kwargs: Any) -> Any: ...


def gives_several(op: Op[P, R]) -> Op[P, R]:
    """Tell type checkers that a built-in op gives what its forward is declared to give."""
    return op
