"""Timings of jaxrl-assist beside its peers: `python -m benchmarks NAME`."""
