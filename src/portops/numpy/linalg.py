"""`numpy.linalg`, which inside a transform also takes lists of tracers."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from numpy.linalg import *  # noqa: F403
else:
    import numpy.linalg as _original

    from portops._numpy.offered import fill as _fill

    _fill(globals(), _original)
