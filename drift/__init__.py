"""Statistics that tell a skewed draft from a change of traffic. No I/O and no clock."""
