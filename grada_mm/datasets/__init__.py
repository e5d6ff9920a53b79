"""From files on disk to batches. Only `views` and `loader` import PyTorch."""
