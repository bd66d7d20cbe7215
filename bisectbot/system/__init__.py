"""The host machine: files, locks, processes, GPUs and Python interpreters."""
