"""Indexes, points and pairing: an ordered list of builds, and what to install for each."""
