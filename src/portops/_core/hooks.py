"""What the core asks of the layers built on it. Each is imported when it is first asked for."""

from collections.abc import Callable
from types import CodeType
from typing import Any

from portops._core.shelter import imported


class Hooks:
    #: ``(operation, backend, reason, values, otherwise)``: compile an operation for these values.
    #: See `plan.Compiler`.
    compile: Callable[..., Any]
    #: ``(operation, backend, run, *values)``: call ``run(*values)`` with the checks of `debug`.
    checked: Callable[..., Any]
    #: Returns a result that is leaving portops, or raises for what those checks found.
    checked_result: Callable[[Any], Any]
    #: ``(op, trace, backend, values)``: `Operation.plan_under`, for a composite op.
    plan_composite: Callable[..., Any]
    #: ``(op)`` gives the native function for a loop or a branch, or None without a compiler.
    compile_control: Callable[..., Any]
    #: Makes the two words of a random key depend on `draws.DRAW_INDICES`.
    varied: Callable[[tuple[Any, ...]], tuple[Any, ...]]
    #: The transforms behind `Op.vjp` and `Op.jvp`.
    vjp: Callable[..., Any]
    jvp: Callable[..., Any]
    #: Is called with the code of each op's generated `__call__`, for `torch.compile` to skip.
    see_code: Callable[[CodeType], None] | None = None

    #: The module and the name of each function above, which `portops/__init__.py` fills in.
    homes: dict[str, tuple[str, str]]

    def __getattr__(self, name: str) -> Any:
        if name not in self.homes:
            raise AttributeError(name)
        module, function = self.homes[name]
        setattr(self, name, found := getattr(imported(f"portops.{module}"), function))
        return found


hooks = Hooks()
