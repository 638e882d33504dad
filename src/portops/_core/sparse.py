"""SciPy's and CuPy's sparse matrices, recognised and taken apart without importing either."""

from __future__ import annotations

import sys
from types import FrameType
from typing import Any, NamedTuple

from portops._core.dtypes import Array, DType, Shape
from portops._core.namespace import OPS

_LIBRARIES = ("scipy.sparse", "cupyx.scipy.sparse")
#: For each format that keeps its entries in arrays, the attributes that say where they stand.
_INDICES: dict[str, tuple[str, ...]] = dict.fromkeys(("csr", "csc", "bsr"), ("indices", "indptr"))
_INDICES |= {"coo": ("row", "col"), "dia": ("offsets",)}

NO_DERIVATIVE = (
    "a sparse matrix is a constant; for a derivative in its entries, write the product as "
    "portops.sparse_matmul(values, rows, columns, x, num_rows=...)"
)


class Layout(NamedTuple):
    """All that there is to a sparse matrix besides its arrays."""

    library: str
    #: The name of its class there, such as "csr_array".
    name: str
    shape: Shape

    @property
    def format(self) -> str:
        return self.name[:3]

    def build(self, values: Array, *indices: Array) -> Any:
        """Return the library's own matrix, made of these plain arrays."""
        kind = getattr(sys.modules[self.library], self.name)
        places = (indices,) if self.format == "coo" else indices
        return kind((values, *places), shape=self.shape)


class SparseParts:
    """A sparse matrix as `arrays`, its values first, which may be traced.

    This is what a fused function or a loop's body gets for a sparse argument.
    """

    __array_ufunc__ = None  # so that an array leaves ``@`` to this class
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, layout: Layout, arrays: tuple[Array, ...], is_transposed: bool) -> None:
        self.layout, self.arrays, self.is_transposed = layout, arrays, is_transposed
        self.shape = layout.shape[::-1] if is_transposed else layout.shape
        self.ndim = len(self.shape)

    @property
    def dtype(self) -> DType:
        return self.arrays[0].dtype

    def transpose(self) -> SparseParts:
        return SparseParts(self.layout, self.arrays, self.ndim == 2 and not self.is_transposed)

    T = property(transpose)

    def dot(self, other: Array) -> Array:
        return OPS["matmul"](self, other)

    __matmul__ = dot

    def __rmatmul__(self, other: Array) -> Array:
        return OPS["matmul"](other, self)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"a sparse argument of a fused function or a loop has only @, dot, T, shape, ndim and "
            f"dtype, not {name!r}; do the rest before passing it"
        )


def _librarys_class(kind: type) -> tuple[str, str] | None:
    """Return the library and the name of the sparse class that `kind` is, or is derived from."""
    for base in kind.__mro__ if hasattr(kind, "tocsr") else ():
        if (library := base.__module__.partition("._")[0]) in _LIBRARIES:
            return library, base.__name__
    return None


def is_sparse_type(kind: type) -> bool:
    """Tell whether this is the class of a sparse matrix, traced or not."""
    return kind is SparseParts or _librarys_class(kind) is not None


def is_sparse(value: Any) -> bool:
    """Tell whether `value` is a sparse matrix, traced or not."""
    return is_sparse_type(type(value))


def keeps_arrays(matrix: Any) -> bool:
    """Tell whether `parts_of` gives the matrix's own arrays. LIL and DOK keep Python objects."""
    return matrix.format in _INDICES


def parts_of(matrix: Any) -> SparseParts:
    """Take a sparse matrix apart."""
    if type(matrix) is SparseParts:
        return matrix
    matrix = matrix if keeps_arrays(matrix) else matrix.tocoo()
    library, name = _librarys_class(type(matrix))  # type: ignore[misc]
    own = getattr(matrix, "coords", None)  # SciPy's COO format, with any number of axes
    indices = own or [getattr(matrix, each) for each in _INDICES[matrix.format]]
    layout = Layout(library, name, tuple(map(int, matrix.shape)))
    return SparseParts(layout, (matrix.data, *indices), False)


def is_sparse_product(frame: FrameType | None) -> bool:
    """Tell whether this is SciPy's code for ``S @ x``.

    That calls ``x.__rmatmul__`` only if `x` converts to a 0-d array of objects.
    """
    if frame is None or frame.f_code.co_name not in ("_matmul_dispatch", "_mul_dispatch"):
        return False
    return frame.f_globals.get("__name__", "").startswith("scipy.sparse.")
