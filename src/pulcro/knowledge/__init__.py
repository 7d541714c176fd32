"""Domain knowledge about a table: reading and writing knowledge files, and discovery."""
