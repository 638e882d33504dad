"""The ways in which code asks a tracer for its value, and what to write where it cannot have it."""

from typing import NamedTuple


class Use(NamedTuple):
    """`what` the code did, and what to write `instead`, as an error words them."""

    what: str
    instead: str
    #: Whether it would lose a derivative, as ``float()`` does and ``bool()`` does not.
    smooth: bool = True


_WRITABLE = "make the array with zeros_like(x), or with zeros after `import portops.numpy as np`"
_FOREIGN = "wrap a foreign routine with portops.op(primitive=True)"
_TABLE = "for table[i] on a plain array, write portops.numpy.asarray(table)[i]"

BOOL = Use("bool()", "choose with where or portops.cond instead of branching", smooth=False)
INT = Use("int()", "write x.astype(int), which stays an array", smooth=False)
INDEX = Use("use as an index", f"{_TABLE}; for range(n), portops.fori_loop", smooth=False)
FORMAT = Use("formatting", "return the value, and print it afterwards", smooth=False)
FLOAT = Use(
    "float()",
    "leave out float() and write np.exp and its kin for the math module's; to store the value "
    f"in a NumPy array, {_WRITABLE}",
)
COMPLEX = Use("complex()", "write a + 1j * b, and np.exp and its kin for the cmath module's")
ITEM = Use("item()", "keep the 0-d array, or index with x[i]")
LIST = Use("tolist()", "write list(x), whose elements are traced")
PICKLE = Use("pickling", "return the value, and store it afterwards")
DLPACK = Use("DLPack export", _FOREIGN)
OTHER_LIBRARY = Use("conversion to another library", f"keep to one library, or {_FOREIGN}")
TO_NUMPY = Use(
    "conversion to NumPy",
    "for np.array and np.asarray, `import portops.numpy as np` or use portops.namespace(x); for "
    f"a.dot(x), write a @ x; for out[...] = x, {_WRITABLE}; {_TABLE}; and {_FOREIGN}",
)


def writing_into_numpy(name: str) -> Use:
    """Return the use of a value that the function of this name would store in a plain array."""
    return Use(f"{name} writing into a plain array", f"for a += x write a = a + x, or {_WRITABLE}")
