"""Shadow constitutions, and where they disagree with the live one."""
