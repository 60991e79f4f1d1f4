"""The passes that lower a program's sites, one for each thing that a program can be for."""
