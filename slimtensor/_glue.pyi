RELEASE: int
"""The address of a SlimRelease that drops the reference which retain() took."""

class BufferExporter:
    """Gives a subclass the buffer protocol of the object that its _buffer() returns."""

def retain(owner: object, /) -> int:
    """Take a reference to owner; the result is the context for RELEASE."""

def make_capsule(managed: int, versioned: bool, /) -> object:
    """A DLPack capsule that owns the managed tensor."""

def take_capsule(capsule: object, /) -> tuple[int, bool] | None:
    """Take the managed tensor from a capsule and say whether it is versioned; None if there is none to take."""
