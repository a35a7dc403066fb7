"""How each deployment is doing, and the evidence on which that rests."""
