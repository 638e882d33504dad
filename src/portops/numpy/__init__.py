"""NumPy, for code that makes arrays inside a transform: ``import portops.numpy as np``.

There its creation functions give tracers, on the transform's back end and device, and its other
functions also take lists of tracers. Outside a transform, each name behaves as NumPy's.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from numpy import *  # noqa: F403
else:
    import numpy as _numpy

    from portops._numpy.offered import fill as _fill
    from portops.numpy import fft, linalg  # noqa: F401

    _fill(globals(), _numpy)
