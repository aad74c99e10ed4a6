"""From a history of bars to sampled futures and calibrated bands."""
