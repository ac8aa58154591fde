"""What every layer uses: diagnostics, whole-file output, the lock, and child processes."""
