"""Running and exporting a stored student."""
