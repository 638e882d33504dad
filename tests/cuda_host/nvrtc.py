"""Compile kernels for real GPUs with NVRTC, many to a module, and read its report of spills."""

import functools
import re
from pathlib import Path
from pkgutil import resolve_name

import nvidia
from cupy.cuda import nvrtc

from tests.cuda_host.executor import CACHE, digest

ARCHITECTURES = ("sm_75", "sm_90")
_BATCH = 32
_SPILLS = re.compile(r"properties for (\w+)\n.*?(\d+) bytes spill stores, (\d+) bytes spill loads")


@functools.cache
def _options():
    folders = [found.parent for x in nvidia.__path__ for found in Path(x).rglob("cuda_fp16.h")]
    # CuPy adds the standard and -ftz to the options that it is given.
    # The doubles may be installed as Python starts, when portops must not yet be imported.
    ours = resolve_name("portops._fuse.cuda.target:OPTIONS")
    return (*ours, "--std=c++17", "-ftz=true", "--ptxas-options=-v", f"-I{folders[0]}")


def compile_module(source, architecture, options=()):
    """Return NVRTC's log, and the PTX or None if it failed."""
    program = nvrtc.createProgram(source, "kernels.cu", (), ())
    try:
        nvrtc.compileProgram(program, (*_options(), *options, f"-arch={architecture}"))
        return nvrtc.getProgramLog(program), nvrtc.getPTX(program).decode()
    except nvrtc.NVRTCError:
        return nvrtc.getProgramLog(program), None
    finally:
        nvrtc.destroyProgram(program)


def _faults(sources, architecture):
    name = resolve_name("portops._fuse.cuda.render:KERNEL_NAME")
    module = "".join(
        f"#define {name} kernel{at}\n{source}\n#undef {name}\n" for at, source in enumerate(sources)
    )
    log, ptx = compile_module(module, architecture)
    spills = {name: int(stores) + int(loads) for name, stores, loads in _SPILLS.findall(log)}
    if ptx is not None and not any(spills.values()):
        assert {f"kernel{at}" for at in range(len(sources))} <= spills.keys(), log
        return {}
    if len(sources) == 1:
        return {sources[0]: f"{architecture}: {'spills registers' if ptx else 'fails'}\n{log}"}
    half = len(sources) // 2
    return _faults(sources[:half], architecture) | _faults(sources[half:], architecture)


def _receipt(source):
    return CACHE / f"{digest(source, *ARCHITECTURES, *_options(), str(nvrtc.getVersion()))}.ok"


def find_faults(sources):
    """Return what is wrong with each source that does not compile, or that spills."""
    unchecked = [source for source in sources if not _receipt(source).exists()]
    faults = {}
    CACHE.mkdir(parents=True, exist_ok=True)
    for start in range(0, len(unchecked), _BATCH):
        batch = unchecked[start : start + _BATCH]
        for architecture in ARCHITECTURES:
            faults |= _faults(batch, architecture)
        for source in set(batch) - faults.keys():
            _receipt(source).touch()
    return faults
