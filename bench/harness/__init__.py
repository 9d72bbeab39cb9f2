"""What every benchmark shares: the cache, real inputs, the processes that are timed, the timing loop and the report."""
