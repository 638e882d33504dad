"""Where each op is. Its module is imported on first use, to keep `import portops` quick."""

from __future__ import annotations

from portops._core.namespace import LAZY

#: The names that each module adds to `xp`. A private one need not be listed: asking for it then
#: loads every topic.
_TOPICS = {
    "activations": "elu glu hard_sigmoid leaky_relu prelu relu relu6 selu",
    "average": "average",
    "basic": "angle linear_interpolate rsqrt",
    "correlation": "_correlate",
    "cross_entropy": "cross_entropy",
    "cumulative_max": "cumulative_max",
    "draws.discrete": "random.categorical random.integers random.permutation random.poisson",
    "draws.gamma": "random.beta random.dirichlet random.gamma",
    "draws.gaussian": "random.multivariate_normal random.truncated_normal",
    "einsum": "einsum",
    "entropy": "entr rel_entr xlog1py xlogy _log_ratio",
    "interpolation": "interp",
    "logcumsumexp": "logcumsumexp",
    "logistic": "log1mexp log_sigmoid logit sigmoid softplus _sigmoid_slope _sigmoid_of_sum",
    "logmatmulexp": "logmatmulexp",
    "logsumexp": "logsumexp",
    "losses": "binary_cross_entropy gaussian_kl_divergence gaussian_nll hinge_loss huber_loss "
    "poisson_nll",
    "noise": "dropout gumbel_softmax",
    "normalization": "batch_norm group_norm layer_norm normalize rms_norm",
    "order_statistics": "median quantile",
    "rrelu": "rrelu",
    "sampling": "random",
    "self_gated": "mish silu",
    "softmax": "log_softmax softmax",
    "special.bell": "_bell",
    "special.bessel": "i0 i0e i1 i1e",
    "special.bessel_i": "ive",
    "special.bessel_j": "j0 j1",
    "special.bessel_k": "kve",
    "special.beta": "betaln _polygamma_gap",
    "special.elementary": "cbrt exp2 sinc",
    "special.error_function": "erf erfc erfcx",
    "special.exprel": "exprel",
    "special.gamma": "digamma lgamma",
    "special.gamma_products": "gamma multigammaln",
    "special.gelu": "gelu",
    "special.incomplete.ops": "betainc gammainc gammaincc log_gammainc log_gammaincc _betaincc "
    "_log_betainc _log_betaincc _gammainc_derivatives _betainc_derivatives",
    "special.incomplete.sampling_distributions": "_chdtr _chdtrc _fdtr _fdtrc _stdtr",
    "special.normal": "log_ndtr ndtr _log_ndtr_slope _tail_ratio",
    "special.quantiles": "erfcinv erfinv ndtri",
    "special.scipy_names": "special",
    "special.zeta": "polygamma zeta",
    "standardize": "_standardize _inverse_spread",
    "structure": "bincount one_hot pad scatter_add segment_sum sliding_window split",
}
#: The same for the files of `_primitives` on which no other stands.
_PRIMITIVES = {
    "hyperbolic": "acosh asinh atanh cosh sinh tanh _tanh_slope",
    "products": "cumulative_prod prod",
    "searching": "argmax argmin nonzero searchsorted _repeated_positions _true_positions",
    "sorting": "argsort isin sort unique_all unique_counts unique_inverse unique_values",
    "trigonometric": "acos asin atan cos sin tan _asin_slope _atan_slope",
}

for _package, _table in (("_ops", _TOPICS), ("_primitives", _PRIMITIVES)):
    LAZY.update(
        {name: f"{_package}.{at}" for at, names in _table.items() for name in names.split()}
    )
