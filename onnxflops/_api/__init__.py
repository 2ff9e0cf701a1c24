"""The functions that users call, and the only code that joins the converters to the backend."""
