"""Losses that forgive outliers, for any array library."""

import portops as po


@po.elementwise(accepts="real floating")
def pseudo_huber(xp: po.Namespace, x: po.Array, /, delta: float = 1.0) -> po.Array:
    """Return ``delta**2 * (sqrt(1 + (x / delta)**2) - 1)``, without cancelling near 0."""
    return x * x / (xp.sqrt(1 + xp.square(x / delta)) + 1)


pseudo_huber.defpartials(x=lambda xp, x, delta: x * xp.rsqrt(1 + xp.square(x / delta)))
