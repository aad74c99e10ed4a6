"""A Prefect task for each stage. The recipe says what a stage computes; `runtime/` skips it or runs it.

`Run._produce` (runtime/run.py) skips a stage whose artifact is stored. `launch` (runtime/launcher.py) starts torchrun.
"""
