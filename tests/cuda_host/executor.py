"""Build a kernel's unchanged source with g++, and run it on the host."""

import ctypes
import functools
import hashlib
import os
import re
import subprocess
import tempfile
import threading
from pathlib import Path
from typing import NamedTuple

import numpy as np

HERE = Path(__file__).parent
#: What has been built or checked, by the hash of all that went into it.
CACHE = Path(os.environ.get("PORTOPS_CUDA_HOST_CACHE", HERE.parents[1] / ".cuda_host_cache"))

_SHARED = ("-std=c++17", "-shared", "-fPIC", "-pipe", "-w")
_KERNEL = (
    *("-O0", "-ffp-contract=off", "-fsanitize=alignment", "-fno-exceptions", "-nostdlib"),
    *("-fno-asynchronous-unwind-tables", "-nostdinc", f"-I{HERE / 'include'}", "-includecuda.h"),
)
_SCALARS = {"bool": "?", "signed char": "i1", "short": "i2", "int": "i4", "i64": "i8"}
_SCALARS |= {"unsigned char": "u1", "unsigned short": "u2", "unsigned": "u4", "u64": "u8"}
_SCALARS |= {"float": "f4", "double": "f8", "long long": "i8", "bits16": "f2"}
_SCALARS |= {"complex64": "c8", "complex128": "c16"}
_ONE_AT_A_TIME = threading.Lock()


class BuildError(Exception):
    """g++ refused a source."""


class KernelError(RuntimeError):
    """A launch did what a GPU faults on, or leaves undefined."""


class Parameter(NamedTuple):
    name: str
    c_type: str
    dtype: np.dtype
    is_pointer: bool


def digest(*texts):
    return hashlib.sha256("\0".join(texts).encode()).hexdigest()[:32]


def parameters(source, name):
    """Return the parameters that the kernel `name` declares."""
    declared = re.search(rf'extern "C" __global__ .*\b{name}\(([^)]*)\)', source)[1]
    found = []
    for each in filter(str.strip, declared.split(",")):
        c_type, _, parameter = each.replace(" __restrict__", "").strip().rpartition(" ")
        element = c_type.removeprefix("const ").rstrip("*")
        found.append(Parameter(parameter, c_type, np.dtype(_SCALARS[element]), "*" in c_type))
    return found


@functools.cache
def _headers():
    return "".join(path.read_text() for path in sorted((HERE / "include").iterdir()))


def _library(source, flags):
    path = CACHE / f"{digest(source, _headers(), *flags)}.so"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:  # other processes share the cache
            built = Path(folder, path.name)
            command = ["g++", *_SHARED, *flags, "-xc++", "-", "-o", built]
            result = subprocess.run(command, input=source, text=True, capture_output=True)
            if result.returncode:
                raise BuildError(result.stderr)
            built.replace(path)
    return path


@functools.cache
def _runtime():
    runtime = ctypes.CDLL(_library((HERE / "runtime.cpp").read_text(), ["-O1"]), ctypes.RTLD_GLOBAL)
    runtime.launch.restype = ctypes.c_char_p
    runtime.launch.argtypes = [*[ctypes.c_void_p] * 2, *[ctypes.c_uint] * 2, ctypes.c_bool]
    runtime.last_accesses.restype = ctypes.c_void_p
    return runtime


class HostKernel:
    """A kernel that is given the bytes of each argument, as by the CUDA driver."""

    flags = _KERNEL

    def __init__(self, source, name):
        self.parameters = parameters(source, name)
        unpacked = (f"*({each.c_type}*)given[{at}]" for at, each in enumerate(self.parameters))
        entry = f'\nextern "C" void entry(void** given) {{ {name}({", ".join(unpacked)}); }}\n'
        _runtime()  # the kernel links to it
        self._library = ctypes.CDLL(_library(source + entry, self.flags))

    def run(self, blocks, threads, arguments, *, flushing):
        cells = [ctypes.create_string_buffer(each, 8) for each in arguments]
        addresses = (ctypes.c_void_p * len(cells))(*map(ctypes.addressof, cells))
        with _ONE_AT_A_TIME:
            fault = _runtime().launch(self._library.entry, addresses, blocks, threads, flushing)
        if fault:
            raise KernelError(fault.decode())


class WatchedKernel(HostKernel):
    """One whose last run leaves its `accesses`, each with the fields of the runtime's `Access`."""

    flags = (*_KERNEL, "-fsanitize=thread", "--param=tsan-instrument-func-entry-exit=0")
    _ACCESS = np.dtype(
        [(x, "u8") for x in ("block", "barriers", "thread", "instruction", "address", "bytes")]
    )

    def __init__(self, source, name):
        bounds = 'extern "C" __global__ char __bss_start[], _end[];\n'
        bounds += "char *shared_start = __bss_start, *shared_end = _end;\n"
        super().__init__(source + bounds, name)
        ends = (ctypes.c_size_t.in_dll(self._library, f"shared_{x}") for x in ("start", "end"))
        #: The addresses of its shared memory, which is all that it has of zeroed statics.
        self.shared = range(*[end.value for end in ends])

    def run(self, *args, **kwargs):
        super().run(*args, **kwargs)
        count = ctypes.c_size_t()
        start = _runtime().last_accesses(ctypes.byref(count))
        listed = ctypes.string_at(start, count.value * self._ACCESS.itemsize)
        self.accesses = np.frombuffer(listed, self._ACCESS)
