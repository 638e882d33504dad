"""Each example runs as a script, and agrees with an answer that owes nothing to portops."""

import functools
import itertools
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import portops as po


@functools.cache
def run(name):
    """Run an example as a script, and return its variables."""
    path = Path(__file__).parents[1] / "examples" / f"{name}.py"
    return SimpleNamespace(**runpy.run_path(str(path), run_name="__main__"))


def test_logistic_regression_matches_scikit_learn():
    linear_model = pytest.importorskip("sklearn.linear_model")
    example = run("logistic_regression")
    model = linear_model.LogisticRegression(solver="newton-cg", tol=1e-10)
    model.fit(example.images[:1500], example.labels[:1500])
    assert_allclose(example.parameters.reshape(-1, 10)[:-1], model.coef_.T, atol=1e-4)
    assert (example.predicted == model.predict(example.images[1500:])).all()


def test_convolutional_network_beats_a_linear_model_and_matches_scipy():
    linear_model = pytest.importorskip("sklearn.linear_model")
    from scipy.ndimage import correlate

    example = run("convolutional_network")
    flat, labels = example.images.reshape(-1, 64), example.labels
    model = linear_model.LogisticRegression(max_iter=1000).fit(flat[:1500], labels[:1500])
    assert example.accuracy > model.score(flat[1500:], labels[1500:]) + 0.02

    x = example.images[:1]
    for weights, bias in (example.layers["first"], example.layers["second"]):
        sums = [
            sum(correlate(*pair, mode="constant") for pair in zip(x, w, strict=True))
            for w in weights
        ]
        x = np.maximum(sums + bias[:, None, None], 0)
        x = x.reshape(len(x), -1, 2, x.shape[-1] // 2, 2).max(axis=(2, 4))
    weights, bias = example.layers["last"]
    assert_allclose(
        example.logits(example.layers, example.images[:1])[0], weights @ x.ravel() + bias
    )


def test_image_registration_finds_the_motion_that_scipy_applied():
    example = run("image_registration")
    assert_allclose(example.motion, example.true_motion, atol=2e-4)


def test_gaussian_process_matches_scikit_learn():
    process = pytest.importorskip("sklearn.gaussian_process")
    example, kernels = run("gaussian_process"), process.kernels
    kernel = kernels.ConstantKernel(1.0) * kernels.RBF(0.8) + kernels.WhiteKernel(0.05)
    model = process.GaussianProcessRegressor(kernel, alpha=0, optimizer=None)
    model.fit(example.inputs, example.targets)
    value, gradient = model.log_marginal_likelihood(kernel.theta, eval_gradient=True)
    assert_allclose(example.value, value, rtol=1e-10)
    assert_allclose(example.gradient, gradient, rtol=1e-9)


def test_matern_process_finds_the_smoothness_that_scikit_learn_likes_best():
    process = pytest.importorskip("sklearn.gaussian_process")
    example, kernels = run("matern_process"), process.kernels

    def evidence(log_parameters):
        smoothness, length, variance = np.exp(log_parameters)
        kernel = variance * kernels.Matern(length, nu=smoothness)
        model = process.GaussianProcessRegressor(kernel, alpha=example.NOISE, optimizer=None)
        return model.fit(example.inputs[:, None], example.targets).log_marginal_likelihood()

    point = np.log([0.8, 2.0, 1.5])
    value, slope = po.value_and_grad(example.log_evidence)(point, example.inputs, example.targets)
    assert_allclose(value, evidence(point), rtol=1e-9)
    assert_allclose(slope, _central_differences(evidence, point, 1e-4), rtol=1e-5)
    assert_allclose(_central_differences(evidence, example.fitted, 1e-4), 0, atol=1e-2)
    assert abs(np.exp(example.fitted[0]) - 1.5) < 0.3


def test_sinkhorn_matches_matrix_scaling():
    example = run("sinkhorn")
    cost, a, b = example.two_histograms()
    plan = np.exp(-cost / 0.1)
    for _ in range(1000):
        plan *= a / plan.sum(axis=1, keepdims=True)
        plan *= b / plan.sum(axis=0, keepdims=True)
    assert_allclose(example.value, np.sum(plan * (cost + 0.1 * np.log(plan / (a * b)))))
    assert_allclose(example.plan, plan, atol=1e-10)
    # Matrix scaling would start from all zeros here.
    assert_allclose(example.transport_cost(cost + 1000, a, b), example.value + 1000, rtol=1e-12)


def test_spd_mean_solves_the_karcher_equation():
    linalg = pytest.importorskip("scipy.linalg")
    example = run("spd_mean")
    # At the identity, where all eigenvalues tie, the gradient is minus the mean logarithm.
    logs = [linalg.logm(each) for each in example.matrices]
    assert_allclose(example.first_gradient, -np.mean(logs, axis=0), atol=1e-12)
    whiten = linalg.inv(linalg.sqrtm(example.mean))
    logs = [linalg.logm(whiten @ each @ whiten) for each in example.matrices]
    assert_allclose(np.mean(logs, axis=0), 0, atol=1e-10)


def test_hidden_markov_model_matches_a_sum_over_all_paths():
    example = run("hidden_markov")
    likelihood, counts = 0.0, np.zeros((3, 3))
    for path in itertools.product(range(3), repeat=len(example.OBSERVATIONS)):
        steps = path[:-1], path[1:]
        emitted = example.EMISSIONS[path, example.OBSERVATIONS].prod()
        probability = example.START[path[0]] * example.TRANSITIONS[steps].prod() * emitted
        likelihood += probability
        np.add.at(counts, steps, probability)
    assert_allclose(example.value, np.log(likelihood), rtol=1e-13)
    assert_allclose(example.counts, counts / likelihood, rtol=1e-13)  # so its zeros are exact


def _attention_loss(layers, first, second, targets):
    (w1, b1), (w2, b2), (w3, b3) = (layers[name] for name in ("hidden", "gates", "regressor"))
    hidden = np.hstack([first, second]) @ w1 + b1
    gates = np.exp(np.where(hidden.real >= 0, hidden, hidden * 11 / 48) @ w2 + b2)
    gates /= gates.sum(axis=1, keepdims=True)
    predicted = np.hstack([gates[:, :1] * first, gates[:, 1:] * second]) @ w3 + b3
    return np.mean((predicted[:, 0] - targets) ** 2)


def test_attention_beats_every_linear_model_and_matches_numpy():
    example = run("attention")
    first, second, targets = data = example.held_out
    features = np.hstack([first, second, np.ones((len(targets), 1))])
    best_linear = np.linalg.lstsq(features, targets)[1][0] / len(targets)
    loss = example.evaluate(example.layers, *data)
    assert loss < best_linear / 4
    assert_allclose(loss, _attention_loss(example.layers, *data), rtol=1e-12)

    # The complex step gives a derivative of the NumPy version to full precision.
    weights, bias = example.layers["hidden"]
    stepped = {**example.layers, "hidden": (weights * (1 + 1e-30j), bias)}
    with po.using_config(train=False):
        slope = po.grad(example.loss)(example.layers, *data)["hidden"][0]
    assert_allclose(np.sum(slope * weights), _attention_loss(stepped, *data).imag * 1e30)


def _central_differences(f, x, step):
    steps = step * np.eye(x.size).reshape(-1, *x.shape)
    return np.reshape([(f(x + each) - f(x - each)) / (2 * step) for each in steps], x.shape)


def test_kalman_filter_matches_the_joint_normal_density():
    stats = pytest.importorskip("scipy.stats")
    example = run("kalman")
    observed = example.observations[:, 0]
    # Each observation is a linear map of the first state and of the kicks since.
    count = len(observed)
    powers = [example.SEEN[0] @ np.linalg.matrix_power(example.MOTION, n) for n in range(count)]
    lags = np.subtract.outer(np.arange(count), np.arange(count))
    loadings = (np.array(powers)[lags] * (lags >= 0)[..., None]).reshape(count, -1)

    def density(log_variances):
        kick, noise = np.exp(log_variances)
        variances = np.r_[1, 1, np.full(2 * count - 2, kick)]
        covariance = (loadings * variances) @ loadings.T + noise * np.eye(count)
        return stats.multivariate_normal(cov=covariance).logpdf(observed)

    point = np.array([-1.0, 0.3])
    value, slope = po.value_and_grad(example.log_likelihood)(point, example.observations)
    assert_allclose(value, density(point), rtol=1e-10)
    assert_allclose(slope, _central_differences(density, point, 1e-4), rtol=1e-6)
    assert_allclose(_central_differences(density, example.fitted, 1e-4), 0, atol=1e-4)


def _lstm_loss(weights, sequences, targets):
    cell = hidden = np.zeros((len(targets), len(weights["output"])))
    for x in sequences:
        gates = x @ weights["input"] + hidden @ weights["hidden"] + weights["bias"]
        _, admit, keep, show = np.hsplit(1 / (1 + np.exp(-gates)), 4)
        cell = keep * cell + admit * np.tanh(np.hsplit(gates, 4)[0])
        hidden = show * np.tanh(cell)
    return np.mean((hidden @ weights["output"] - targets) ** 2)


def test_lstm_recalls_the_marked_number_and_matches_numpy():
    example = run("lstm")
    weights, data = example.weights, example.held_out
    loss, slopes = po.value_and_grad(example.loss)(weights, *data)
    assert loss < np.var(data[1]) / 50
    assert_allclose(loss, _lstm_loss(weights, *data), rtol=1e-11)
    for name, value in weights.items():  # by the complex step
        stepped = _lstm_loss({**weights, name: value * (1 + 1e-30j)}, *data)
        assert_allclose(np.sum(slopes[name] * value), stepped.imag * 1e30, rtol=1e-9)


def test_adaptive_ode_matches_scipy_on_the_sensitivity_equations():
    integrate = pytest.importorskip("scipy.integrate")
    example = run("adaptive_ode")
    a, b, c, d = example.rates

    def change(t, state):
        (x, y), sensitivity = state[:2], state[2:].reshape(2, 4)
        in_state = np.array([[a - b * y, -b * x], [c * y, c * x - d]])
        in_rates = np.array([[x, -x * y, 0, 0], [0, 0, x * y, -y]])
        moved = in_state @ sensitivity + in_rates
        return [x * (a - b * y), y * (c * x - d), *moved.ravel()]

    first = [1, 0.5, *[0] * 8]
    last = integrate.solve_ivp(change, (0, 5), first, "DOP853", rtol=1e-12, atol=1e-12).y[:, -1]
    assert_allclose(example.prey, last[0], rtol=1e-6)
    assert_allclose(example.gradient, last[2:6], rtol=1e-6)


def test_implicit_sinkhorn_matches_matrix_scaling():
    example = run("implicit_sinkhorn")

    def moving_cost(sources):
        cost = ((sources[:, None] - example.sinks) ** 2).sum(axis=-1)
        plan = np.exp(-cost / 0.1)
        for _ in range(300):
            plan /= 5 * plan.sum(axis=1, keepdims=True)
            plan /= 7 * plan.sum(axis=0, keepdims=True)
        return np.sum(plan * cost)

    assert_allclose(example.value, moving_cost(example.sources), rtol=1e-10)
    numerical = _central_differences(moving_cost, example.sources, 1e-5)
    assert_allclose(example.gradient, numerical, atol=1e-9)


def test_hamiltonian_monte_carlo_samples_its_target():
    example = run("hamiltonian_monte_carlo")
    offsets = example.chains[:, 50:] - example.MEAN
    products = offsets[..., None] * offsets[..., None, :] - example.COVARIANCE
    for errors in (offsets.mean(axis=1), products.mean(axis=1)):  # each chain is one trial
        assert (abs(errors.mean(axis=0)) < 4 * errors.std(axis=0) / np.sqrt(len(errors))).all()
        assert errors.std(axis=0).max() < 0.3
    assert 0.5 < example.accepted.mean() < 1
    assert len(np.unique(example.chains[:, -1, 0])) == 100
    alone = example.chain(example.keys[3], np.zeros(2), 400)[0]
    assert_allclose(alone, example.chains[3], atol=1e-9)


def test_censored_gamma_regression_matches_differences_of_scipys_likelihood():
    gamma = pytest.importorskip("scipy.stats").gamma
    with po.using_config(jit=False):  # compiling would take most of the time
        example = run("censored_gamma")
    features, times, is_censored = example.data

    def log_likelihood(parameters):
        args = times, np.exp(parameters[0]), 0, np.exp(features @ parameters[1:] - parameters[0])
        return np.where(is_censored, gamma.logsf(*args), gamma.logpdf(*args)).sum()

    def slope(parameters):
        return _central_differences(log_likelihood, parameters, 1e-4)

    assert 0.2 < is_censored.mean() < 0.6
    assert_allclose(slope(example.fitted), 0, atol=1e-5)
    rows = [
        slope(example.fitted - step) - slope(example.fitted + step) for step in 1e-4 * np.eye(3)
    ]
    assert_allclose(example.errors**2, np.diag(np.linalg.inv(np.array(rows) / 2e-4)), rtol=1e-5)
    assert (abs(example.fitted - [np.log(2), 0.5, -0.7]) < 3 * example.errors).all()


def test_variational_inference_finds_the_conjugate_posterior():
    with po.using_config(jit=False):
        example = run("gamma_variational")
    assert_allclose(example.shape, example.PRIOR_SHAPE + example.COUNTS.sum(), rtol=1e-4)
    assert_allclose(example.shape / example.mean, 1 + len(example.COUNTS), rtol=1e-4)
