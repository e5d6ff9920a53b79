"""The episode loop, its hooks and what they store. Nothing here knows a method."""
