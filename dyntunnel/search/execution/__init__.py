"""Where and in which order evaluations run: serially, on workers, or by ask and tell."""
