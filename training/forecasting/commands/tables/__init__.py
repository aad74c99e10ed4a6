"""Tables of forecasts, whoever made them, tied to the bars that they started from."""
