"""Making a scan's Numba kernels ready. After installing, that takes seconds, which another process can spend."""

from dataclasses import replace

import numpy as np

from skysift.belief import Belief, likelihood
from skysift.belief.parameters import PARAMETERS
from skysift.jit import was_cached
from skysift.parallel import Executor
from skysift.register.features import NO_FEATURES
from skysift.register.matching import match_features
from skysift.search import finishing  # noqa: F401  # and with it all that a worker process is asked to run
from skysift.search.evidence.budget import TYPICAL


def compile_ahead(executor: Executor) -> None:
    """After installing, have another process compile a scan's last kernels while its frames are read."""
    if executor.processes and not was_cached(likelihood):
        executor.processes.start()


def prepare() -> None:
    """Compile the kernels into Numba's cache, or load them from it, in the order in which a scan needs them."""
    match_features(NO_FEATURES, NO_FEATURES)
    belief, values = (
        Belief(np.full(2, 0.5), replace(TYPICAL, robust=PARAMETERS.robust)),
        np.ones(2, np.float32),
    )
    belief.observe(np.array([0.0, 0.0, 50.0]), np.arange(2), values, height_m=50.0, scale=values)
    belief.levels()
