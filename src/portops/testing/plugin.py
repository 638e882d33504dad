"""A pytest plugin: the fixtures `xp`, `device` and `dtype`, and ``--portops-backend``."""

from __future__ import annotations

from collections.abc import Iterator

import pytest

from portops._core.dtypes import Device, DType
from portops._core.namespace import Namespace
from portops.testing._targets import CHOSEN, TARGETS, CheckedBackend, named


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("portops").addoption(
        "--portops-backend",
        action="append",
        default=[],
        metavar="NAMES",
        help=f"test on these back ends, and fail if one is missing: {','.join(TARGETS)}",
    )
    parser.addini(
        "portops_default_backends",
        "the back ends to try without --portops-backend, skipping missing ones (default: all)",
        type="args",
    )


def _asked_for(config: pytest.Config) -> list[str]:
    return [name for names in config.getoption("portops_backend") for name in names.split(",")]


def _targets(config: pytest.Config) -> list[CheckedBackend]:
    try:
        return named(_asked_for(config) or config.getini("portops_default_backends") or TARGETS)
    except ValueError as error:
        raise pytest.UsageError(f"portops: {error}") from None


def _require(target: CheckedBackend) -> None:
    if reason := target.missing():
        pytest.fail(f"the back end {target.name} was asked for, but {reason}", pytrace=False)


def pytest_collection(session: pytest.Session) -> None:
    _targets(session.config)  # a misspelt name stops the run, whichever tests are chosen


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    # Only the names that the fixtures below ask for are parametrised, so a project's own
    # `xp` or `dtype` is left alone.
    if "portops_backend" not in metafunc.fixturenames:
        return
    targets = _targets(metafunc.config)
    if "portops_dtype_name" in metafunc.fixturenames:
        pairs = [(each.name, dtype) for each in targets for dtype in each.floats]
        metafunc.parametrize(("portops_backend", "portops_dtype_name"), pairs)
    else:
        metafunc.parametrize("portops_backend", [each.name for each in targets])


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Iterator[None]:
    """Point `check_op` at the test's own back end, or else at those of this run."""
    name = getattr(item, "funcargs", {}).get("portops_backend")
    if name is not None:
        chosen = [TARGETS[name]]
    elif _asked_for(item.config):
        chosen = _targets(item.config)
        for target in chosen:
            _require(target)
    elif item.config.getini("portops_default_backends"):
        chosen = [target for target in _targets(item.config) if not target.missing()]
    else:
        chosen = None
    token = CHOSEN.set(chosen)
    try:
        return (yield)
    finally:
        CHOSEN.reset(token)


@pytest.fixture
def portops_target(portops_backend: str, pytestconfig: pytest.Config) -> Iterator[CheckedBackend]:
    """Each back end in turn, with its settings in force. The other fixtures build on it."""
    target = TARGETS[portops_backend]
    if reason := target.missing():
        if _asked_for(pytestconfig):
            _require(target)
        pytest.skip(f"{target.name}: {reason}")
    with target.running():
        yield target


@pytest.fixture
def xp(portops_target: CheckedBackend) -> Namespace:
    """The namespace of each back end in turn, as `portops.namespace` gives it."""
    return portops_target.backend.namespace


@pytest.fixture
def device(portops_target: CheckedBackend) -> Device:
    """The device on which to make arrays of `xp`; where it can be, not the default one."""
    return portops_target.device


@pytest.fixture
def dtype(portops_target: CheckedBackend, portops_dtype_name: str) -> DType:
    """Each real floating-point dtype that `device` has."""
    return portops_target.dtype(portops_dtype_name)
