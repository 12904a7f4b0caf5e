"""Tests that are marked `long` run only with `--long`, which `make soak` passes."""


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="also run the long tests, and the others at full size")


def pytest_configure(config):
    config.addinivalue_line("markers", "long: takes too long for CI")
    config.addinivalue_line("markers", "larger: `--long` runs it at a larger size")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("long"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("long")])
        items[:] = [item for item in items if not item.get_closest_marker("long")]
