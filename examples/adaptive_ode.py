"""An ODE solver that chooses its own steps, and the gradient of its answer in the parameters."""

import numpy as np

import portops as po


def solve(f, y, end, tol=1e-10):
    """Return ``y(end)``, where ``y' = f(y)``, by Bogacki and Shampine's pair of orders 3 and 2."""

    def attempt(state):
        t, y, k1, step = state
        step = po.minimum(step, end - t)
        k2 = f(y + step / 2 * k1)
        k3 = f(y + step * 3 / 4 * k2)
        ahead = y + step * (2 * k1 + 3 * k2 + 4 * k3) / 9
        k4 = f(ahead)
        error = step * (-5 * k1 + 6 * k2 + 8 * k3 - 9 * k4) / 72
        # The solution does not depend on the steps that find it, so they get no derivative.
        ratio = po.stop_gradient(po.max(po.abs(error) / (1 + po.abs(y))) / tol)
        kept = po.cond(ratio <= 1, lambda: (t + step, ahead, k4), lambda: (t, y, k1))
        return *kept, step * po.clip(0.9 * ratio ** (-1 / 3), 0.2, 5.0)

    first = (0.0, y, f(y), 0.01)
    return po.while_loop(lambda state: state[0] < end, attempt, first, max_steps=10**6)[1]


def final_prey(rates, tol=1e-10):
    """Lotka and Volterra's model of prey and predators, at time 5."""
    birth, eaten, fed, death = po.unstack(rates)

    def change(y):
        return y * po.stack([birth - eaten * y[1], fed * y[0] - death])

    return solve(change, np.array([1.0, 0.5]), 5.0, tol)[0]


if __name__ == "__main__":
    rates = np.array([1.5, 1.0, 1.0, 3.0])
    prey, gradient = po.value_and_grad(final_prey)(rates)
    print(f"prey: {prey:.6f}\nits gradient: {gradient.round(5)}")
