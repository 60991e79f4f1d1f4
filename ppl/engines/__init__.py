"""Private: the two ways to run a model's particles, and the choice between them."""
