"""A regular package, so that the `tests` that a dependency installs does not hide it."""
