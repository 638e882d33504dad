import itertools
import sys
import zlib

import pytest

from conformance.record import all_records, select
from portops.testing._targets import TARGETS

# Without --exhaustive, the slow tests take the representative records and one in so many others.
_SHARE = 16
_TESTS_RUN = itertools.count(1)


def pytest_addoption(parser):
    group = parser.getgroup("portops")
    group.addoption("--op", default="", metavar="NAMES", help="check only these ops or topics")
    group.addoption(
        "--exhaustive",
        action="store_true",
        help="run every test on every record; by default the slow ones take a share",
    )
    group.addoption(
        "--every",
        type=int,
        default=1,
        metavar="N",
        help="check the representative ops and only every Nth other record",
    )
    group.addoption(
        "--thorough",
        action="store_true",
        help="check every op as fully as the representative ones: compiling takes most of the time",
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
        records = [
            x for at, x in enumerate(records) if x.topic == "representative" or at % every == 0
        ]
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


def _is_exhaustive(config):
    """Naming ops or back ends, or asking for more, also asks for all of their tests."""
    options = ("exhaustive", "thorough", "op", "portops_backend")
    return any(config.getoption(name, None) for name in options)


def _is_in_share(item, places):
    backends = getattr(getattr(item, "function", None), "for_every_record", None)
    if backends is None or (record := _record_of(item)).topic == "representative":
        return True
    # Each test takes other records, so that more of them meet at least one.
    turn = zlib.crc32(f"{item.originalname} {item.callspec.params.get('portops_backend')}".encode())
    return item.callspec.params.get("portops_backend") in backends or (
        (places[record] + turn) % _SHARE == 0
    )


def pytest_collection_modifyitems(config, items):
    if config.getoption("op", ""):
        items[:] = filter(_record_of, items)
    items[:] = filter(_applies, items)
    # An op's tests run together, and so in one process, where they share baselines and kernels.
    places = {record: at for at, record in enumerate(all_records())}
    items.sort(key=lambda item: places.get(_record_of(item), -1))
    if not _is_exhaustive(config):
        items[:] = [item for item in items if _is_in_share(item, places)]


@pytest.fixture
def exhaustive(record, pytestconfig):
    return record.topic == "representative" or _is_exhaustive(pytestconfig)


@pytest.fixture
def thorough(record, pytestconfig):
    """The representative ops are checked thoroughly, except in runs that are meant to be short."""
    option = pytestconfig.getoption
    in_full = option("exhaustive", False) or (
        _is_exhaustive(pytestconfig) and option("every", 1) == 1
    )
    return option("thorough", False) or (record.topic == "representative" and in_full)


@pytest.fixture(autouse=True)
def _jax_keeps_its_code_on_disk(tmp_path_factory):
    """JAX compiles some 15 MB for each test, which would fill the memory."""
    if jax := sys.modules.get("jax"):
        jax.config.update("jax_compilation_cache_dir", str(tmp_path_factory.getbasetemp() / "jax"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        if next(_TESTS_RUN) % 50 == 0:
            jax.clear_caches()
