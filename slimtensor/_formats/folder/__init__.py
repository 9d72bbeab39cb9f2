"""Unpacked folders, which C programs and load() both open. docs/internals/manifest.md gives the format."""
