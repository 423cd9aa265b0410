"""A test that takes `gpus` runs on the emulated GPU and, under `-m gpu`, on a real one."""

import pytest

from shardcase import Ranks


@pytest.fixture(scope="package", params=["emulated", pytest.param("cuda", marks=pytest.mark.gpu)])
def gpus(request):
    if request.param == "emulated":
        yield request.getfixturevalue("emulated")
        return
    with Ranks(device="cuda") as made:
        yield made


@pytest.fixture(scope="package")
def emulated():
    with Ranks(device="emulated") as made:
        yield made
