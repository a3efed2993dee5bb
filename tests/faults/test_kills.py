import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.skipif(not hasattr(os, "fork"), reason="the victims are forked")
def test_nothing_is_lost_to_a_kill_at_a_random_moment():
    """In a process of its own, as a fork of this one would copy other tests' threads' locks."""
    command = [sys.executable, "-m", "benchmarks.faults", "scan", "review", "--kills", "2"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0 and done.stdout.count("2 kills, nothing lost") == 2, done.stderr
