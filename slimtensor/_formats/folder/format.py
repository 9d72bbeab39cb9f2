"""The names of a folder's files. Later releases must open these."""

LIBRARY = "model.so"
RUNTIME = "libslimtensor.so"
BLOB = "weights.blob"
COMPACT = "weights.compact"
TENSORS = "weights.bin"
CALL = "call.json"
OPERATORS = "operators.json"  # only in folders of versions 1 and 2


def prefix_of(position: int) -> str:
    """What the names of a model's files start with, in a folder of several."""
    return f"{position}."
