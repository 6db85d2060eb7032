"""Private. Immutable trees in the object store: write, read and restore them."""
