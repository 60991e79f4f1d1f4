"""The passes that lower a function; `pipeline` runs them in order."""
