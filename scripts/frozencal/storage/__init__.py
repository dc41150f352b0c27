"""Keys, atomic files, stored formats and errors."""
