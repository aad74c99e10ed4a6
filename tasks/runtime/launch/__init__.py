"""Starts a stage's processes, with torchrun or Slurm, and watches over them."""
