"""Tables of forecasts, whoever made them, tied to the bars that they started from."""

PAIR = ["symbol", "origin"]
"""The columns that name a forecast. Each of its steps has a row."""

SEEN = r"\bseen\b"  # among a row's flags
