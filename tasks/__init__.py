"""A Prefect task for each stage. The recipe says what a stage computes; `Run.produce` skips it or runs it."""
