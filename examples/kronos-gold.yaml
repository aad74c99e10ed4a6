# Hourly gold bars, with a tiny model that trains on a CPU in minutes. See docs/forecasts.md for the result.
# Data: the hourly XAUUSD file of github.com/ejtraderLabs/historical-data (Apache-2.0), saved as data/XAUUSD_1h.csv
# beside this file.
data:
  path: data/XAUUSD_1h.csv
  lookback: 90
  horizon: 10
  split: {validation: 6mo, test: 6mo}  # the default, 30 horizons, would be under three weeks of hourly bars
predictor:
  init: scratch:tiny  # remove this section to fine-tune the published Kronos-small instead
