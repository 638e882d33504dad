"""The back ends "cuda-host" and "cuda-host-unfused": CuPy's doubles, with kernels and without.

The doubles replace CuPy for the whole process, so they are installed only on request::

    pytest tests/cuda_host conformance --portops-backend=cuda-host -k "cuda_host or cuda-host"
"""

import functools

import pytest

from portops.testing._targets import TARGETS, CheckedBackend

_NAMES = {"cuda-host": True, "cuda-host-unfused": False}


class CudaHost(CheckedBackend):
    @functools.cached_property
    def device(self):
        """Not the current one, so that work done on the wrong device shows."""
        from tests.cuda_host.array import Device

        return Device(1)

    def refusing_to_wait(self):
        from tests.cuda_host.array import refusing_to_wait

        return refusing_to_wait()


class Nvrtc:
    @pytest.fixture(scope="session", autouse=True)
    @classmethod
    def _every_kernel_compiles_without_spills(cls):
        """At the end, since NVRTC is quicker with many kernels at once."""
        from tests.cuda_host import doubles, nvrtc, routines

        yield
        faults = nvrtc.find_faults(list(doubles.COMPILED))
        lines = [f"a kernel of {doubles.COMPILED[code]}: {log}" for code, log in faults.items()]
        lines += routines.find_faults(routines.ElementwiseKernel.RUN)
        if lines:
            pytest.fail("\n".join(lines), pytrace=False)


@pytest.fixture
def launched(monkeypatch):
    """A list that grows with the source of each kernel that is launched."""
    from tests.cuda_host import doubles

    monkeypatch.setattr(doubles, "LAUNCHED", [])
    return doubles.LAUNCHED


def _requested(config):
    return not _NAMES.keys().isdisjoint(",".join(config.getoption("portops_backend")).split(","))


def pytest_configure(config):
    if _requested(config):
        from tests.cuda_host import cublas, doubles

        doubles.install()
        cublas.install()
        TARGETS.update({name: CudaHost(name, "cupy", compiled=on) for name, on in _NAMES.items()})
        config.pluginmanager.register(Nvrtc())


def pytest_ignore_collect(collection_path, config):
    return None if _requested(config) and collection_path.name.startswith("test_") else True
