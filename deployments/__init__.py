"""Serving and registering the flow with a Prefect server."""
