"""The work that gets measured: one module per library, each run by that library's own interpreter."""
