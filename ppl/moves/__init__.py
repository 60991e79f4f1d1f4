"""Private: Metropolis moves of whole runs, and their tuning."""
