"""From a config file to the validated settings of one run."""
