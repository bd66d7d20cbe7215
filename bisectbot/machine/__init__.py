"""What this host has: GPUs, Pythons, processes and disk."""
