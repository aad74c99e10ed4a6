"""How a task runs. `run.py` skips or computes a stage, `journal.py` notes it, and `driver.py` takes a run to its end.

They use `launch/` (torchrun, Slurm). `prefect/` and `comet/` watch them, and `drivers/` sets all of that up for a flow.
"""
