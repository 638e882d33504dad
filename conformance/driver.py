"""Turn records into trials of the public kit."""

import functools
import itertools
from contextlib import contextmanager

import numpy as np
import pytest

from conformance.record import KINDS, realize
from portops.testing._trial import Trial

REFUSALS = (NotImplementedError, TypeError, ValueError)


def only(wanted):
    """Run a test on just the records for which ``wanted(record)`` holds."""

    def mark(test):
        test.wanted = wanted
        return test

    return mark


def sampled(test):
    """Without ``--exhaustive``, run a test on only a share of the records."""
    test.for_every_record = ()
    return test


def sampled_except_on(*backends):
    """Like `sampled`, but every record runs on these back ends."""

    def mark(test):
        test.for_every_record = backends
        return test

    return mark


def usual_precision(trial, target):
    """Return float32 if the trial can take it."""
    precisions = trial.precisions(target)
    return "float32" if "float32" in precisions else precisions[0]


@contextmanager
def noting(note):
    """Add `note` to any failure."""
    try:
        yield
    except Exception as error:
        error.add_note(note)
        raise


def make_trial(record, sample, kind, seed=0):
    rng = np.random.default_rng(seed)
    args, params = realize((sample.args, sample.params), KINDS[kind], rng)
    return Trial(
        record.function,
        args,
        params,
        order=record.order,
        wrt=record.wrt,
        name=record.label,
        may_cast=bool(record.call),
    )


@functools.lru_cache(maxsize=16)
def trials(record, kind):
    """Return a trial for each sample. They are kept, for the sake of their baselines."""
    return [make_trial(record, sample, kind) for sample in record.samples]


def all_trials(record):
    return list(itertools.chain(*[trials(record, kind) for kind in record.dtypes.split()]))


class Refusals:
    """Tell a back end's declared refusals from failures."""

    def __init__(self, record, target):
        self.name = record.name.rpartition(".")[2]
        self.reason = record.unsupported.get(target.library)
        self.count = 0

    @contextmanager
    def allowed(self):
        try:
            yield
        except (AssertionError, *REFUSALS) as failure:
            error = failure.__cause__ if isinstance(failure, AssertionError) else failure
            if not (self.reason and isinstance(error, REFUSALS) and self.name in str(error)):
                raise
            self.count += 1

    def require_one(self):
        if self.reason and not self.count:
            pytest.fail(f"{self.name} is listed as unsupported ({self.reason}), but nothing raised")
