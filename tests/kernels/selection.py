"""A pytest plug-in for the guests, which leaves out the tests that are marked for other kernels."""

import os


def pytest_collection_modifyitems(config, items):
    def is_for_others(item):
        mark = item.get_closest_marker("kernels")
        return bool(mark and mark.args and os.environ["PYSBX_GUEST"] not in mark.args)

    config.hook.pytest_deselected(items=[item for item in items if is_for_others(item)])
    items[:] = [item for item in items if not is_for_others(item)]
