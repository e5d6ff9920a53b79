"""What is stored: formats and their versions, run folders, and safe writing."""
