import numpy as np
import pytest
from scipy.sparse import eye_array

from factorline_training.shallow import bayesian


def test_an_interrupt_stops_the_other_chain_too(monkeypatch):
    sweeps = []
    run_sweep = bayesian.GibbsChain._run_sweep
    monkeypatch.setattr(bayesian.GibbsChain, "_run_sweep", lambda chain: sweeps.append(run_sweep(chain)))

    def raise_interrupt(fraction):
        raise KeyboardInterrupt

    x = eye_array(20_000, format="csr")
    y = np.arange(20_000) % 3
    with pytest.raises(KeyboardInterrupt):
        bayesian.fit_bayesian(x, y, groups=0 * y, binary=False, validation=y < 0, seed=0, progress=raise_interrupt)
    assert len(sweeps) < 100  # A chain has 140.
