import os
import sys

# Nothing may reach beyond this machine.
os.environ.update(
    FLWR_TELEMETRY_ENABLED="0",
    FLWR_DISABLE_UPDATE_CHECK="1",
    SPARK_LOCAL_IP="127.0.0.1",
    SPARK_LOCAL_HOSTNAME="localhost",
    SPARK_SCALA_VERSION="2.13",
    PYSPARK_PYTHON=sys.executable,
)

import numpy as np
import pytest


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # A profile that the developer has saved must not change a plan.
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "settings"))


@pytest.fixture
def normal():
    random = np.random.default_rng(0)
    return lambda *shape, dtype=np.float64: random.standard_normal(shape).astype(dtype)


@pytest.fixture(scope="module")
def spark():
    """A real master and two executor processes, on loopback."""
    import pyspark

    os.environ["SPARK_HOME"] = os.path.dirname(pyspark.__file__)
    settings = {
        "spark.ui.enabled": False,
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
    }
    session = (
        pyspark.sql.SparkSession.builder.master("local-cluster[2,1,1024]")
        .config(map=settings)
        .getOrCreate()
    )
    yield session
    session.stop()
