"""`specwatch bench`: load on several servers in turn, and a report on whether speculation pays."""
