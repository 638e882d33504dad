"""Where each op is. Its module is imported on first use, to keep `import portops` quick."""

from __future__ import annotations

from portops._core.namespace import LAZY

#: The names that each module adds to `xp`. A private one need not be listed: asking for it then
#: loads every topic.
_TOPICS = {
    "activations.gated": "glu mish silu",
    "activations.gelu": "gelu",
    "activations.logistic": "log_sigmoid logit sigmoid softplus _sigmoid_slope _sigmoid_of_sum",
    "activations.piecewise": "elu hard_sigmoid leaky_relu prelu relu relu6 selu",
    "activations.rrelu": "rrelu",
    "data.average": "average",
    "data.cumulative_max": "cumulative_max",
    "data.distances": "cdist",
    "data.groups": "bincount one_hot scatter_add segment_sum",
    "data.order_statistics": "median quantile",
    "data.sparse": "sparse_matmul",
    "data.segment_max": "segment_max",
    "data.top_k": "top_k",
    "linalg.einsum": "einsum",
    "linalg.exponential": "linalg.expm",
    "linalg.hermitian": "linalg.hermitian_function",
    "linalg.logarithm": "linalg.logm",
    "linalg.polar": "linalg.polar",
    "linalg.square_root": "linalg.sqrtm",
    "linalg.sylvester": "linalg.solve_sylvester",
    "linalg.tridiagonal": "linalg.solve_tridiagonal",
    "log_domain.log1mexp": "log1mexp",
    "log_domain.logcumsumexp": "logcumsumexp",
    "log_domain.logmatmulexp": "logmatmulexp",
    "log_domain.logsumexp": "logsumexp",
    "log_domain.softmax": "log_softmax softmax",
    "losses.cross_entropy": "cross_entropy",
    "losses.ctc": "ctc_loss",
    "losses.elementwise": "binary_cross_entropy gaussian_kl_divergence gaussian_nll hinge_loss "
    "huber_loss poisson_nll",
    "normalization.layers": "batch_norm group_norm layer_norm normalize rms_norm",
    "normalization.standardize": "_standardize _inverse_spread",
    "random.discrete": "random.categorical random.integers random.permutation random.poisson",
    "random.gamma": "random.beta random.dirichlet random.gamma",
    "random.gaussian": "random.multivariate_normal random.truncated_normal",
    "random.noise": "dropout gumbel_softmax",
    "random.sampling": "random",
    "signals.convolution": "conv conv_transpose",
    "signals.interpolation": "interp linear_interpolate",
    "signals.pooling": "avg_pool max_pool",
    "signals.resampling": "map_coordinates",
    "signals.windows": "sliding_window",
    "special.bell": "_bell",
    "special.bessel.i0_i1": "i0 i0e i1 i1e",
    "special.bessel.ive": "ive",
    "special.bessel.j0_j1": "j0 j1",
    "special.bessel.kve": "kve",
    "special.beta": "betaln _polygamma_gap",
    "special.elementary": "angle cbrt exp2 rsqrt sinc",
    "special.entropy": "entr rel_entr xlog1py xlogy _log_ratio",
    "special.error_function": "erf erfc erfcx",
    "special.exprel": "exprel",
    "special.gamma": "digamma gamma lgamma multigammaln",
    "special.incomplete.ops": "betainc gammainc gammaincc log_gammainc log_gammaincc _betaincc "
    "_log_betainc _log_betaincc _gammainc_derivatives _betainc_derivatives",
    "special.incomplete.sampling_distributions": "_chdtr _chdtrc _fdtr _fdtrc _stdtr",
    "special.inverses": "erfcinv erfinv ndtri",
    "special.normal": "log_ndtr ndtr _log_ndtr_slope _tail_ratio",
    "special.scipy_names": "special",
    "special.zeta": "polygamma zeta",
    "splitting_and_padding": "pad split",
}
#: The same for the files of `_primitives` on which no other stands.
_PRIMITIVES = {
    "elementwise.hyperbolic": "acosh asinh atanh cosh sinh tanh _tanh_slope",
    "elementwise.trigonometric": "acos asin atan cos sin tan _asin_slope _atan_slope",
    "indexing.searching": "argmax argmin nonzero searchsorted _repeated_positions _true_positions",
    "indexing.sorting": "argsort isin sort unique_all unique_counts unique_inverse unique_values",
    "linalg.sparse_products": "_times_sparse _by_entries",
    "reductions.products": "cumulative_prod prod",
}

for _package, _table in (("_ops", _TOPICS), ("_primitives", _PRIMITIVES)):
    LAZY.update(
        {name: f"{_package}.{at}" for at, names in _table.items() for name in names.split()}
    )
