# Daily bars of 88 US stocks, with a tiny Kronos that trains on a CPU in minutes. See docs/results.md.
# Data: StockNet, by Xu and Cohen (MIT). Copy the files in price/raw of github.com/yumoxu/stocknet-dataset into
# data/stocknet beside this file.
data:
  path: data/stocknet
  lookback: 90
  horizon: 10
predictor:
  init: scratch:tiny  # none trains the head alone; NeoQuasar/Kronos-small fine-tunes the published Kronos
