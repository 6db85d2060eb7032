"""What the operator of a shared server watches it by."""
