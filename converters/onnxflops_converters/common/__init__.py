"""The kit that every converter shares."""
