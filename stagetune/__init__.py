"""Fine-tune models through a pipeline that skips what is done and says whether the result is better.

The public Python API is `__all__`. Every other module is internal.
"""

import os

from stagetune.api import backtest, load, plan, risk, run, score, sweep, walk_forward
from stagetune.training.base.errors import InputError, StagetuneError

__all__ = ["InputError", "StagetuneError", "backtest", "load", "plan", "risk", "run", "score", "sweep", "walk_forward"]

# The libraries read these when they load, and would otherwise call home.
for _name, _value in {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "COMET_ERROR_TRACKING_ENABLE": "false",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "USE_HUB_KERNELS": "NO",  # on a GPU transformers would download compiled kernels, and run them
}.items():
    os.environ.setdefault(_name, _value)
