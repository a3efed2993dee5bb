from contextlib import ExitStack

import pytest
from mavlink.bench import Bench

from skysift.mavlink.link import Link


@pytest.fixture(params=["ardupilot", "px4"])
def kind(request):
    return request.param


@pytest.fixture
def bench(monkeypatch):
    """Make a mock vehicle whose clock also drives our link, so that every run is the same and none waits."""
    with ExitStack() as stack:

        def make(kind, **options):
            made = Bench(kind, stack, **options)
            monkeypatch.setattr(Link, "start", lambda link: made.links.append(link))
            return made

        yield make
