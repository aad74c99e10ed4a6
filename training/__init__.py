"""Everything that works without Prefect."""
