"""Orders a package's builds, finds the build that a point names, and chooses the wheels to install for it."""
