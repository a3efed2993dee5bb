import ctypes
import shutil
import sys
from contextlib import contextmanager

import pytest
from drawn import scanned

from skysift import Search


@pytest.fixture(scope="session")
def strip(meadow, tmp_path_factory):
    """Three photos of the meadow, and their search. Neither may be changed."""
    folder = tmp_path_factory.mktemp("strip")
    (folder / "photos").mkdir()
    for photo in meadow.photos[4:7]:
        shutil.copy(photo, folder / "photos")
    scanned(folder / "search", folder / "photos")
    return folder


@pytest.fixture
def card(strip, tmp_path):
    return shutil.copytree(strip / "photos", tmp_path / "E" / "DCIM")


@pytest.fixture
def small(strip, tmp_path):
    return shutil.copytree(strip / "search", tmp_path / "small")


@pytest.fixture
def undisturbed(strip):
    """Assert that a search has the candidates of the strip's."""

    def listed(folder):
        with Search.open(folder) as search:
            return [(c.id, c.lat, c.lon, c.log_ratio) for c in search.assess().candidates]

    def check(folder):
        assert listed(folder) == listed(strip / "search") != []

    return check


@pytest.fixture
def read_only():
    """Take away the right to write in a folder. Root gives up, for that time, its power to do so regardless."""
    if sys.platform != "linux":
        pytest.skip("needs Linux's permissions")
    libc, header, powers = ctypes.CDLL(None), (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()

    @contextmanager
    def within(folder):
        paths = [folder, *folder.iterdir()]
        assert libc.capget(header, powers) == 0
        effective = powers[0]
        try:
            powers[0] &= ~0b10  # CAP_DAC_OVERRIDE
            assert libc.capset(header, powers) == 0
            for path in paths:
                path.chmod(0o555)
            yield
        finally:
            powers[0] = effective
            libc.capset(header, powers)
            for path in filter(lambda path: path.exists(), paths):
                path.chmod(0o755)

    return within
