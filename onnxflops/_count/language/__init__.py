"""A language model's steps, and the scores that its masks hide."""
