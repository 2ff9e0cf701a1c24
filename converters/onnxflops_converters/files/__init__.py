"""Find, recognise and unpack model files, and the process in which they are opened."""
