"""Tables with a row for each thing, joined by their keys, as statements."""
