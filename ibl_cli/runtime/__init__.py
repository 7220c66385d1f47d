"""The call context, threads, the Dask backend, and the limits of memory and CPU."""
