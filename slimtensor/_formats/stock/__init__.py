"""Reads generated C++: for a stock package, for one whose record is of version 1, and for export() itself."""
