"""How a task runs: skipping what is stored, retries, torchrun, Slurm, and what the UI shows."""
