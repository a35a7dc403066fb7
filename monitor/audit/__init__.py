"""Questions about drift and changes to it, the same from a database and through the API."""
