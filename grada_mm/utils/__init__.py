"""Devices, collectives, the console, and workarounds."""
