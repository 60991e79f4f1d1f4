"""Private: the save file. `docs/file-format.md` describes what is in one."""
