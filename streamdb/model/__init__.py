"""Values, numbers, schemas, errors and limits: the words that every other layer uses."""
