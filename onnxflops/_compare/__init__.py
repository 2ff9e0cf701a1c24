"""Reports against each other, and against limits."""
