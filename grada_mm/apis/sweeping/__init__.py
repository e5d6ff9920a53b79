"""The stages of `sweep`: planning its runs, training them, scoring them without labels, and choosing among them."""
