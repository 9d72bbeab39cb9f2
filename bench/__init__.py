"""Benchmarks beside other runtimes. `make bench` runs them all."""
