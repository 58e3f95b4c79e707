"""`compile`: checks its arguments once, into a `Request`, and calls the steps in order."""
