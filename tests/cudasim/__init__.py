"""A stand-in for an NVIDIA GPU and its libraries. See docs/internals/simulator.md."""
