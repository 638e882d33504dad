"""The `fft` extension."""

import numpy as np

from conformance.record import Call, Data, Record

ONE_AXIS = [
    Call(Data(2, 4)),
    Call(Data(4, 2), n=7, axis=0, norm="ortho"),
    Call(Data(5), n=2, norm="forward"),
    Call(Data(0, 3)),
]
MANY_AXES = [
    Call(Data(3, 4)),
    Call(Data(3, 2, 4), s=(3, 5), axes=(-1, 0), norm="ortho"),
    Call(Data(3, 2), s=(-1,), axes=(0,), norm="forward"),
]
BAD_FOR_ALL = [
    Call(Data(4), norm="none").raises(ValueError, "norm"),
    Call(Data(0)).raises(ValueError, "at least 1"),
    Call(np.arange(4)).raises(TypeError, "floating"),
]
BAD_ON_ONE = [
    Call(Data(4), axis=1).raises(ValueError, "axis"),
    Call(Data(4), n=2.5).raises(TypeError, "int"),
]
BAD_ON_MANY = [
    Call(Data(2, 2), axes=(0, -2)).raises(ValueError, "repeats"),
    Call(Data(2, 2), s=(2,), axes=(0, 1)).raises(ValueError, "each of the axes"),
]


def _transform(name, dtypes):
    samples, bad = (MANY_AXES, BAD_ON_MANY) if name.endswith("n") else (ONE_AXIS, BAD_ON_ONE)
    cases = [*BAD_FOR_ALL, *bad]
    if dtypes == "real":
        cases.append(Call([1j, 0]).raises(TypeError, "real"))
    return Record(f"fft.{name}", getattr(np.fft, name), samples, dtypes=dtypes, cases=cases)


def _shift(name):
    samples = [Call(Data(3, 4)), Call(Data(3, 5), axes=-1), Call(Data(0, 3), axes=(0, 1))]
    cases = [Call(Data(2), axes=1).raises(ValueError, "axes")]
    return Record(f"fft.{name}", getattr(np.fft, name), samples, cases=cases)


RECORDS = [
    _transform("fft", "complex real"),
    *[_transform(name, "complex") for name in ("ifft", "fftn", "ifftn", "irfft", "irfftn", "hfft")],
    *[_transform(name, "real") for name in ("rfft", "rfftn", "ihfft")],
    _shift("fftshift"),
    _shift("ifftshift"),
]
