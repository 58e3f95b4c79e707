"""The intermediate representation: indices, expressions, core operations and graphs."""
