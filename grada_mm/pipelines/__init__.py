"""Workflows of several stages, which the commands in `grada_mm.apis` call."""
