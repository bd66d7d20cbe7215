"""The sandbox for a run: a policy of what it may access, enforced by bubblewrap or Landlock."""
