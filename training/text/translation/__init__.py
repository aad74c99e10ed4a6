"""Translation with a length-bucketed LSTM and Luong attention."""
