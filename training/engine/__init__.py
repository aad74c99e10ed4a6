"""The one trainer and what runs beside it inside a torchrun job. Names no recipe."""
