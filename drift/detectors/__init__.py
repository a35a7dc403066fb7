"""One detector for each source of evidence. Each says what is wrong now, as `Signal`s."""
