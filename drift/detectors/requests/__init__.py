"""The main detector. `detector` scores each request, and hands it to the tests beside it."""
