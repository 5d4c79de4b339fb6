"""Many recordings, processed and evaluated by the workers of a Dask cluster."""
