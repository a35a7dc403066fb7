"""What is expected of a request. `fitting` makes a `model`, and `scoring` uses it."""
