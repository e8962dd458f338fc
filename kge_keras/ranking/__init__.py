"""One scan over all candidates, and what is built on it."""
