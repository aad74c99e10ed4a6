# Hourly bars of nine currency pairs, with no backbone: it needs no GPU and no model from the Hub. See docs/results.md.
# Data: github.com/ejtraderLabs/historical-data (Apache-2.0). Save PAIR/PAIRh1.csv as data/fx_1h/PAIR.csv beside this
# file, for AUDJPY, AUDUSD, EURGBP, EURJPY, GBPJPY, GBPUSD, USDCAD, USDCHF and USDJPY.
data:
  path: data/fx_1h
  lookback: 90
  horizon: 10
  split: {validation: 0.1, test: 0.2}
predictor:
  init: none  # amazon/chronos-bolt-tiny adds a pretrained backbone
