"""The checks that portops runs on its own ops, for use on yours. They need no test runner."""

from portops.testing._checks import check_grads, check_op

__all__ = ["check_grads", "check_op"]
