import os
import uuid

import pytest

from harness.kafka import EAGER, Kafka, OwnKafka
from harness.product import Product
from harness.registry import Registry
from harness.secured import secured_kafka

# docs/testing.md says how to run each of these.
CAN_RUN = {
    "test_rolling_upgrade.py": "EARLIER" in os.environ,
    "test_pictures.py": "PICTURES" in os.environ,
    "test_image.py": os.geteuid() == 0,
}
collect_ignore = [file for file, can_run in CAN_RUN.items() if not can_run]


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    """The broker that tests share. scripts/test starts one for all its workers."""
    if address := os.environ.get("METAMIRROR_TEST_KAFKA"):
        yield Kafka(address).with_coordinator()
    else:
        with OwnKafka(tmp_path_factory.mktemp("kafka"), KAFKA_PROPERTIES=EAGER) as own:
            yield own.with_coordinator()


@pytest.fixture(scope="session")
def secured(tmp_path_factory):
    """A second cluster. Tests that use it are in the xdist group "secured", so that one is started."""
    with secured_kafka(tmp_path_factory.mktemp("secured")) as kafka:
        yield kafka


@pytest.fixture
def name():
    """A name of this test's own, for its group and as the start of its topics' names."""
    return f"t{uuid.uuid4().hex[:8]}"


@pytest.fixture
def product(tmp_path, name):
    product = Product(tmp_path, name)
    yield product
    product.close()


@pytest.fixture
def registry():
    registry = Registry()
    yield registry
    registry.close()


@pytest.fixture(params=["at_least_once", "exactly_once"])
def guarantee(request):
    return request.param
