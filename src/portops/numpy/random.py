"""`numpy.random` itself, so that it can be imported by this name."""

import sys

import numpy.random

sys.modules[__name__] = numpy.random
