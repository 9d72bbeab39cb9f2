"""Single calls of whole models, beside libtorch and the graph engines."""
