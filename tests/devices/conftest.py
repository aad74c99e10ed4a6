from tests.devices.every_model import trained  # noqa: F401
from tests.forecasting.families.chronos.conftest import bolt, chronos2  # noqa: F401
