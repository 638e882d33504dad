"""The names of NumPy that have no adapter, and why."""

import re

NO_ADAPTER = (
    "portops has no adapter for it; write it with other functions of NumPy, or wrap it with "
    "portops.op(primitive=True)"
)

#: They take no array with a derivative, or only hand it on, so `portops.numpy` has NumPy's own.
PASSED_THROUGH = re.findall(
    r"\w+",
    """base_repr binary_repr broadcast_shapes busday_count busday_offset datetime_as_string
    datetime_data diag_indices format_float_positional format_float_scientific from_dlpack
    frombuffer fromfile frompyfunc fromregex fromstring genfromtxt get_include get_printoptions
    getbufsize geterr geterrcall info is_busday isdtype issubdtype iterable load loadtxt
    mask_indices mintypecode printoptions promote_types row_stack set_printoptions setbufsize seterr
    seterrcall show_config show_runtime test tril_indices triu_indices typename""",
)

_REASONS = {
    "it writes to a file; return the array, and save it afterwards": (
        "save savez savez_compressed savetxt ndarray.dump ndarray.dumps ndarray.tofile"
    ),
    "a traced array has no memory of its own to look at": (
        "may_share_memory shares_memory isfortran nested_iters ndarray.base ndarray.byteswap "
        "ndarray.ctypes ndarray.data ndarray.flags ndarray.getfield ndarray.setfield "
        "ndarray.setflags ndarray.strides ndarray.tobytes ndarray.tostring"
    ),
    "no op does it; it has no derivative, so work it out before the transform": (
        "gcd lcm bitwise_count isnat packbits unpackbits min_scalar_type"
    ),
    "it has no adapter; use np.min and np.max, or portops.top_k": "minmax top_k",
    "numpy.matrix has arithmetic of its own; use np.block and the operator @": "asmatrix bmat",
    "a traced array cannot change its size; write x = np.resize(x, shape)": "ndarray.resize",
    "NumPy has dropped it; use np.isin, np.trapezoid, np.ptp or indexing": (
        "in1d trapz ndarray.ptp ndarray.itemset ndarray.newbyteorder"
    ),
}
#: Each name's reason. These run only on arrays that no transform is following.
REFUSED = {name: reason for reason, names in _REASONS.items() for name in names.split()}
