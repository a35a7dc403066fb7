"""The command line: one file per command. Only this part ties the others together."""
