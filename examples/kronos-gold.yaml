# Hourly gold bars, with a tiny Kronos that trains on a CPU in minutes. See docs/results.md.
# Data: XAUUSD/XAUUSDh1.csv of github.com/ejtraderLabs/historical-data (Apache-2.0), saved as data/XAUUSD_1h.csv
# beside this file.
data:
  path: data/XAUUSD_1h.csv
  lookback: 90
  horizon: 10
  split: {validation: 0.1, test: 0.2}  # the default, 30 horizons, would be under three weeks of hourly bars
predictor:
  init: scratch:tiny  # none trains the head alone; NeoQuasar/Kronos-small fine-tunes the published Kronos
