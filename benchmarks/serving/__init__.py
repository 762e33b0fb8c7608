"""Whether `serve` obeys on a busy machine, on its own Prefect server."""
