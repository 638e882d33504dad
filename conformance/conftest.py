import itertools
import sys

import pytest

from conformance.record import all_records, select
from portops.testing._targets import TARGETS

_TESTS_RUN = itertools.count(1)


def pytest_addoption(parser):
    group = parser.getgroup("portops")
    group.addoption("--op", default="", metavar="NAMES", help="check only these ops or topics")
    group.addoption(
        "--every",
        type=int,
        default=1,
        metavar="N",
        help="check the founding ops and only every Nth other record",
    )
    group.addoption(
        "--thorough",
        action="store_true",
        help="check every op as fully as the founding ones: compiling takes most of the time",
    )


def pytest_generate_tests(metafunc):
    if "record" in metafunc.fixturenames:
        try:
            records = select(metafunc.config.getoption("op", "").replace(",", " ").split())
        except ValueError as error:
            raise pytest.UsageError(str(error)) from None
        every = metafunc.config.getoption("every", 1)
        if every < 1:
            raise pytest.UsageError(f"--every must be 1 or more, got {every}")
        records = [x for at, x in enumerate(records) if x.topic == "founding" or at % every == 0]
        wanted = getattr(metafunc.function, "wanted", lambda record: True)
        records = list(filter(wanted, records))
        metafunc.parametrize("record", records, ids=[each.label for each in records])


def _record_of(item):
    return item.callspec.params.get("record") if hasattr(item, "callspec") else None


def _applies(item):
    if backends := getattr(getattr(item, "function", None), "backends", None):
        return item.callspec.params["portops_backend"] in backends
    if item.get_closest_marker("compiled_only") is None or _record_of(item) is None:
        return True
    return TARGETS[item.callspec.params["portops_backend"]].compiled


def pytest_collection_modifyitems(config, items):
    if config.getoption("op", ""):
        items[:] = filter(_record_of, items)
    items[:] = filter(_applies, items)
    # An op's tests run together, and so in one process, where they share baselines and kernels.
    places = {record: at for at, record in enumerate(all_records())}
    items.sort(key=lambda item: places.get(_record_of(item), -1))


@pytest.fixture
def thorough(record, pytestconfig):
    return record.topic == "founding" or pytestconfig.getoption("thorough", False)


@pytest.fixture(autouse=True)
def _bounded_jax_caches():
    """JAX keeps what it compiles, some 15 MB for each test, which would fill the machine."""
    if "jax" in sys.modules and next(_TESTS_RUN) % 50 == 0:
        sys.modules["jax"].clear_caches()
