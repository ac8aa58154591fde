"""What every layer uses: diagnostics, whole-file output, and the lock around the analyses."""
