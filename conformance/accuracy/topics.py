"""The topics whose errors are relative ones. Their seeds are fixed, and they take both dtypes."""

from conformance.accuracy import bessel, distributions, incomplete, matrices

RELATIVE = {
    "incomplete": incomplete.rows,
    "bessel": bessel.rows,
    "distributions": distributions.rows,
    "matrices": matrices.rows,
}


def measure_topic(topic, count, peers):
    return list(RELATIVE[topic](count, peers))
