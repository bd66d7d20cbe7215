"""What the cache folder holds, and keeping it within its limit."""
