"""Curves in the database: how they are written, summed up and read."""
