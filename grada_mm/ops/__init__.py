"""Linear algebra on feature matrices. Nothing here knows images or networks."""
