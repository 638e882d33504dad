from portops.testing._targets import TARGETS


def pytest_collection_modifyitems(config, items):
    """NumPy code is for NumPy's and CuPy's arrays. `--every` thins out the CUDA kernels' builds."""
    every = min(config.getoption("every", 1), 10)

    def applies(item):
        params = item.callspec.params if hasattr(item, "callspec") else {}
        if "sample" not in params or "portops_backend" not in params:
            return True
        target = TARGETS[params["portops_backend"]]
        is_slow = target.library == "cupy" and target.compiled
        return target.library in ("numpy", "cupy") and not (
            is_slow and params["sample"].number % every
        )

    items[:] = filter(applies, items)
