"""Links that give chosen artifacts to anybody, until they expire."""
