# Daily bars of 88 US stocks, with a tiny model that trains on a CPU in minutes. See docs/forecasts.md for the result.
# Data: StockNet, by Xu and Cohen (MIT). Copy the files in price/raw of github.com/yumoxu/stocknet-dataset into
# data/stocknet beside this file.
data:
  path: data/stocknet
  lookback: 90
  horizon: 10
predictor:
  init: scratch:tiny  # remove this section to fine-tune the published Kronos-small instead
