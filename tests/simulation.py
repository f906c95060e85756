"""Log-normal latencies around 100 ms with AR(1) correlation, whose true p95 is known."""

import numpy as np
from scipy.signal import lfilter
from scipy.stats import norm

_BURN_IN = 500


def latencies_ms(random, launches, count, rho=0.0, spread=0.05, launch_spread=0.0):
    noise = lfilter([np.sqrt(1 - rho**2)], [1, -rho], random.normal(size=(launches, _BURN_IN + count)))[:, _BURN_IN:]
    return (100 * np.exp(spread * noise + launch_spread * random.normal(size=(launches, 1)))).tolist()


def true_p95_ms(spread, launch_spread=0.0):
    return 100 * np.exp(norm.ppf(0.95) * np.hypot(spread, launch_spread))
