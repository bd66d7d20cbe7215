"""The timeline of a package's builds, the points on it, and which wheels to install for each build."""
