"""Argument parsing; the work is in `grada_mm.apis`."""
