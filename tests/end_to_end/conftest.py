import secrets

import pytest


@pytest.fixture(scope="module")
def quiet_ray(tmp_path_factory):
    """The environment for a Ray that the tests start themselves, which keeps it on loopback."""
    home = tmp_path_factory.mktemp("home")
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    return {
        "HOME": str(home),
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "off",
        "ORT_DISABLE_TELEMETRY": "1",
    }
