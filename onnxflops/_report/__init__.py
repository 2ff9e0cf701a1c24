"""Plain data: the results that users keep."""
