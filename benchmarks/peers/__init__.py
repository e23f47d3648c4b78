"""The peers' side of each case, one library to a file. Each function returns a `Run`."""
