"""Portable math: write an op once, and get its derivatives and kernels on any array library."""

from typing import TYPE_CHECKING

from portops import _bridges as _bridges
from portops._core.backend import namespace
from portops._core.config import config, using_config
from portops._core.define import elementwise, linear_op, op, reduction
from portops._core.dtypes import Array
from portops._core.hooks import hooks as _hooks
from portops._core.namespace import LAZY as _HOMES
from portops._core.namespace import Namespace
from portops._core.namespace import where_else as _where_else
from portops._core.op import Op
from portops._core.shelter import imported as _imported
from portops._fuse import cuda as _cuda  # noqa: F401 - declares what runs there besides kernels
from portops._ops import topics as _topics  # noqa: F401 - adds to `xp`
from portops._primitives.arrays import inspection as _inspection  # noqa: F401 - adds to `xp`
from portops._primitives.arrays.casting import astype
from portops._primitives.arrays.creation import empty_like, full_like, ones_like, zeros_like
from portops._primitives.arrays.manipulation import (
    broadcast_arrays,
    broadcast_shapes,
    concat,
    expand_dims,
    flip,
    meshgrid,
    moveaxis,
    repeat,
    roll,
    squeeze,
    stack,
    tile,
    tril,
    triu,
    unstack,
)
from portops._primitives.arrays.views import broadcast_to, permute_dims, reshape
from portops._primitives.elementwise import cupy_ufuncs as _cupy_ufuncs  # noqa: F401 - adds to ops
from portops._primitives.elementwise import squares as _squares  # noqa: F401 - adds to ops
from portops._primitives.elementwise.arithmetic import (
    add,
    divide,
    multiply,
    negative,
    positive,
    reciprocal,
    sqrt,
    square,
    subtract,
)
from portops._primitives.elementwise.exponential import (
    exp,
    expm1,
    log,
    log1p,
    log2,
    log10,
    logaddexp,
)
from portops._primitives.elementwise.logic import (
    bitwise_and,
    bitwise_invert,
    bitwise_left_shift,
    bitwise_or,
    bitwise_right_shift,
    bitwise_xor,
    equal,
    greater,
    greater_equal,
    isfinite,
    isinf,
    isnan,
    less,
    less_equal,
    logical_and,
    logical_not,
    logical_or,
    logical_xor,
    not_equal,
    signbit,
)
from portops._primitives.elementwise.piecewise import clip, maximum, minimum, where
from portops._primitives.elementwise.polar import atan2, hypot
from portops._primitives.elementwise.powers import pow
from portops._primitives.elementwise.rounding import (
    ceil,
    floor,
    floor_divide,
    nextafter,
    remainder,
    round,
    trunc,
)
from portops._primitives.elementwise.signs import abs, conj, copysign, imag, real, sign
from portops._primitives.indexing import subscripts as _subscripts  # noqa: F401 - adds to `xp`
from portops._primitives.indexing.gather import take, take_along_axis
from portops._primitives.linalg.matmul import (
    chain_matmul,
    matmul,
    matrix_transpose,
    tensordot,
    vecdot,
)
from portops._primitives.reductions.basic import all, any, max, min, sum
from portops._primitives.reductions.cumulative import cumulative_sum, diff
from portops._primitives.reductions.statistics import count_nonzero, mean, std, var
from portops._primitives.tools.chain_rule import chain, chain_divide
from portops._primitives.tools.rounding_errors import multiply_add, product_error, sum_error

__version__ = "0.1.0"

_hooks.homes = {
    "checked": ("_debug.checks", "checked"),
    "checked_result": ("_debug.checks", "result"),
    "compile": ("_fuse.api", "compile_operation"),
    "compile_control": ("_fuse.api", "compile_control"),
    "plan_composite": ("_fuse.api", "plan_composite"),
    "jvp": ("_transforms.forward", "op_jvp"),
    "vjp": ("_transforms.reverse", "op_vjp"),
    "varied": ("_ops.random.keys", "varied"),
}

if TYPE_CHECKING:
    from portops import fft, linalg, random, stats, tree
    from portops import numpy as numpy
    from portops import testing as testing
    from portops._fuse.api import fuse
    from portops._fuse.explain import explain
    from portops._loops.api import cond, fori_loop, scan, while_loop
    from portops._loops.implicit import fixed_point, root
    from portops._ops.activations.gated import glu, mish, silu
    from portops._ops.activations.gelu import gelu
    from portops._ops.activations.logistic import log_sigmoid, logit, sigmoid, softplus
    from portops._ops.activations.piecewise import (
        elu,
        hard_sigmoid,
        leaky_relu,
        prelu,
        relu,
        relu6,
        selu,
    )
    from portops._ops.activations.rrelu import rrelu
    from portops._ops.data.average import average
    from portops._ops.data.cumulative_max import cumulative_max
    from portops._ops.data.distances import cdist
    from portops._ops.data.groups import bincount, one_hot, scatter_add, segment_sum
    from portops._ops.data.order_statistics import median, quantile
    from portops._ops.data.segment_max import segment_max
    from portops._ops.data.sparse import sparse_matmul
    from portops._ops.data.top_k import top_k
    from portops._ops.linalg.einsum import einsum
    from portops._ops.log_domain.log1mexp import log1mexp
    from portops._ops.log_domain.logcumsumexp import logcumsumexp
    from portops._ops.log_domain.logmatmulexp import logmatmulexp
    from portops._ops.log_domain.logsumexp import logsumexp
    from portops._ops.log_domain.softmax import log_softmax, softmax
    from portops._ops.losses.cross_entropy import cross_entropy
    from portops._ops.losses.ctc import ctc_loss
    from portops._ops.losses.elementwise import (
        binary_cross_entropy,
        gaussian_kl_divergence,
        gaussian_nll,
        hinge_loss,
        huber_loss,
        poisson_nll,
    )
    from portops._ops.normalization.layers import (
        batch_norm,
        group_norm,
        layer_norm,
        normalize,
        rms_norm,
    )
    from portops._ops.random.noise import dropout, gumbel_softmax
    from portops._ops.signals.convolution import conv, conv_transpose
    from portops._ops.signals.interpolation import interp, linear_interpolate
    from portops._ops.signals.pooling import avg_pool, max_pool
    from portops._ops.signals.resampling import map_coordinates
    from portops._ops.signals.windows import sliding_window
    from portops._ops.special.bessel.i0_i1 import i0, i0e, i1, i1e
    from portops._ops.special.bessel.ive import ive
    from portops._ops.special.bessel.j0_j1 import j0, j1
    from portops._ops.special.bessel.kve import kve
    from portops._ops.special.beta import betaln
    from portops._ops.special.elementary import angle, cbrt, exp2, rsqrt, sinc
    from portops._ops.special.entropy import entr, rel_entr, xlog1py, xlogy
    from portops._ops.special.error_function import erf, erfc, erfcx
    from portops._ops.special.exprel import exprel
    from portops._ops.special.gamma import digamma, gamma, lgamma, multigammaln
    from portops._ops.special.incomplete.ops import (
        betainc,
        gammainc,
        gammaincc,
        log_gammainc,
        log_gammaincc,
    )
    from portops._ops.special.inverses import erfcinv, erfinv, ndtri
    from portops._ops.special.normal import log_ndtr, ndtr
    from portops._ops.special.zeta import polygamma, zeta
    from portops._ops.splitting_and_padding import pad, split
    from portops._primitives.elementwise.hyperbolic import acosh, asinh, atanh, cosh, sinh, tanh
    from portops._primitives.elementwise.trigonometric import acos, asin, atan, cos, sin, tan
    from portops._primitives.indexing.searching import argmax, argmin, nonzero, searchsorted
    from portops._primitives.indexing.sorting import (
        argsort,
        isin,
        sort,
        unique_all,
        unique_counts,
        unique_inverse,
        unique_values,
    )
    from portops._primitives.reductions.products import cumulative_prod, prod
    from portops._transforms.forward import jvp
    from portops._transforms.gradients import (
        grad,
        hessian,
        hvp,
        jacobian,
        stop_gradient,
        value_and_grad,
    )
    from portops._transforms.reverse import checkpoint, vjp
    from portops._transforms.vectorize import vmap
else:
    # These are imported on first use, to keep `import portops` quick.
    _TRANSFORMS = {
        "_fuse.api": "fuse",
        "_fuse.explain": "explain",
        "_loops.api": "cond fori_loop scan while_loop",
        "_loops.implicit": "fixed_point root",
        "_transforms.forward": "jvp",
        "_transforms.gradients": "grad hessian hvp jacobian stop_gradient value_and_grad",
        "_transforms.reverse": "checkpoint vjp",
        "_transforms.vectorize": "vmap",
    }
    _OTHER_HOMES = {name: at for at, names in _TRANSFORMS.items() for name in names.split()}
    _MODULES = ("fft", "linalg", "numpy", "random", "stats", "testing", "tree")

    def __getattr__(name: str) -> object:
        if name in _MODULES:
            return _imported(f"portops.{name}")
        if name in __all__:
            home = _OTHER_HOMES.get(name) or _HOMES[name]
            globals()[name] = getattr(_imported(f"portops.{home}"), name)
            return globals()[name]
        raise AttributeError(f"module 'portops' has no attribute {name!r}{_where_else(name)}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__, *_MODULES})


del TYPE_CHECKING

__all__ = [
    "Array",
    "Namespace",
    "Op",
    "abs",
    "acos",
    "acosh",
    "add",
    "all",
    "angle",
    "any",
    "argmax",
    "argmin",
    "argsort",
    "asin",
    "asinh",
    "astype",
    "atan",
    "atan2",
    "atanh",
    "average",
    "avg_pool",
    "batch_norm",
    "betainc",
    "betaln",
    "binary_cross_entropy",
    "bincount",
    "bitwise_and",
    "bitwise_invert",
    "bitwise_left_shift",
    "bitwise_or",
    "bitwise_right_shift",
    "bitwise_xor",
    "broadcast_arrays",
    "broadcast_shapes",
    "broadcast_to",
    "cbrt",
    "cdist",
    "ceil",
    "chain",
    "chain_divide",
    "chain_matmul",
    "checkpoint",
    "clip",
    "concat",
    "cond",
    "config",
    "conj",
    "conv",
    "conv_transpose",
    "copysign",
    "cos",
    "cosh",
    "count_nonzero",
    "cross_entropy",
    "ctc_loss",
    "cumulative_max",
    "cumulative_prod",
    "cumulative_sum",
    "diff",
    "digamma",
    "divide",
    "dropout",
    "einsum",
    "elementwise",
    "elu",
    "empty_like",
    "entr",
    "equal",
    "erf",
    "erfc",
    "erfcinv",
    "erfcx",
    "erfinv",
    "exp",
    "exp2",
    "expand_dims",
    "explain",
    "expm1",
    "exprel",
    "fft",
    "fixed_point",
    "flip",
    "floor",
    "floor_divide",
    "fori_loop",
    "full_like",
    "fuse",
    "gamma",
    "gammainc",
    "gammaincc",
    "gaussian_kl_divergence",
    "gaussian_nll",
    "gelu",
    "glu",
    "grad",
    "greater",
    "greater_equal",
    "group_norm",
    "gumbel_softmax",
    "hard_sigmoid",
    "hessian",
    "hinge_loss",
    "huber_loss",
    "hvp",
    "hypot",
    "i0",
    "i0e",
    "i1",
    "i1e",
    "imag",
    "interp",
    "isfinite",
    "isin",
    "isinf",
    "isnan",
    "ive",
    "j0",
    "j1",
    "jacobian",
    "jvp",
    "kve",
    "layer_norm",
    "leaky_relu",
    "less",
    "less_equal",
    "lgamma",
    "linalg",
    "linear_interpolate",
    "linear_op",
    "log",
    "log1mexp",
    "log1p",
    "log2",
    "log10",
    "log_gammainc",
    "log_gammaincc",
    "log_ndtr",
    "log_sigmoid",
    "log_softmax",
    "logaddexp",
    "logcumsumexp",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "logit",
    "logmatmulexp",
    "logsumexp",
    "map_coordinates",
    "matmul",
    "matrix_transpose",
    "max",
    "max_pool",
    "maximum",
    "mean",
    "median",
    "meshgrid",
    "min",
    "minimum",
    "mish",
    "moveaxis",
    "multigammaln",
    "multiply",
    "multiply_add",
    "namespace",
    "ndtr",
    "ndtri",
    "negative",
    "nextafter",
    "nonzero",
    "normalize",
    "not_equal",
    "one_hot",
    "ones_like",
    "op",
    "pad",
    "permute_dims",
    "poisson_nll",
    "polygamma",
    "positive",
    "pow",
    "prelu",
    "prod",
    "product_error",
    "quantile",
    "random",
    "real",
    "reciprocal",
    "reduction",
    "rel_entr",
    "relu",
    "relu6",
    "remainder",
    "repeat",
    "reshape",
    "rms_norm",
    "roll",
    "root",
    "round",
    "rrelu",
    "rsqrt",
    "scan",
    "scatter_add",
    "searchsorted",
    "segment_max",
    "segment_sum",
    "selu",
    "sigmoid",
    "sign",
    "signbit",
    "silu",
    "sin",
    "sinc",
    "sinh",
    "sliding_window",
    "softmax",
    "softplus",
    "sort",
    "sparse_matmul",
    "split",
    "sqrt",
    "square",
    "squeeze",
    "stack",
    "stats",
    "std",
    "stop_gradient",
    "subtract",
    "sum",
    "sum_error",
    "take",
    "take_along_axis",
    "tan",
    "tanh",
    "tensordot",
    "tile",
    "top_k",
    "tree",
    "tril",
    "triu",
    "trunc",
    "unique_all",
    "unique_counts",
    "unique_inverse",
    "unique_values",
    "unstack",
    "using_config",
    "value_and_grad",
    "var",
    "vecdot",
    "vjp",
    "vmap",
    "where",
    "while_loop",
    "xlog1py",
    "xlogy",
    "zeros_like",
    "zeta",
]
