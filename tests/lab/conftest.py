def pytest_configure(config):
    config.addinivalue_line(
        "markers", "smoke: also runs on the kernel datapath, with `scripts/test --kernel`"
    )
