import json
import os
import subprocess
import time

import pytest

from adaptation import InputError
from orchestrator.store.lease import holder, leased
from orchestrator.store.location import Location
from orchestrator.store.store import Store
from tests.support import wait_for


@pytest.fixture
def store(tmp_path):
    return Store.create(Location(str(tmp_path / "out")), [])


def write_foreign_lease(store, clock_ahead=0, age=0):
    """Write the lease of a driver on another machine."""
    lease = {"host": "elsewhere", "pid": 1, "renewed": time.time() + clock_ahead, "running": []}
    store.location.write("store/lease.json", json.dumps(lease).encode())
    os.utime(store.location.folder / "store/lease.json", (time.time() - age,) * 2)


def test_a_second_driver_is_refused_until_the_first_has_died(store):
    with leased(store.location, list):
        lease = json.loads(store.location.read("store/lease.json"))
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as first:
        store.location.write("store/lease.json", json.dumps(lease | {"pid": first.pid}).encode())
        with pytest.raises(InputError, match="another sweep"), leased(store.location, list):
            pass
    with leased(store.location, list):
        assert json.loads(store.location.read("store/lease.json"))["pid"] == os.getpid()


def test_a_second_driver_in_the_same_process_is_refused_too(store):
    second = leased(store.location, list)
    with leased(store.location, list), pytest.raises(InputError, match="another sweep"):
        second.__enter__()


def test_a_lease_lapses_by_the_storages_clock_whatever_its_holders_says(store):
    write_foreign_lease(store, clock_ahead=-3600)
    assert holder(store.location).host == "elsewhere"
    write_foreign_lease(store, clock_ahead=3600, age=90)
    assert holder(store.location) is None
    assert not any(store.location.folder.rglob("*.clock"))


def test_a_driver_that_has_lost_its_lease_notices_and_leaves_the_new_holders(store):
    with leased(store.location, list) as held_lease:
        assert held_lease.held()
        write_foreign_lease(store)
        wait_for(lambda: held_lease.lost)
    assert holder(store.location).host == "elsewhere"
