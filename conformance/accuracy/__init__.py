"""The worst errors of each elementwise op over its whole domain."""
