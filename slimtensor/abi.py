"""The C library itself: `lib` has every function of the public headers, and `ffi` makes their arguments."""

from slimtensor._native import check, ffi, lib

__all__ = ["check", "ffi", "lib"]
