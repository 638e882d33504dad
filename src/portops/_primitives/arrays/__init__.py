"""Making, converting and rearranging arrays."""
