import pytest
from hosts.probes import probes_for


@pytest.fixture
def probes(sbx):
    with probes_for(sbx) as made:
        yield made
