"""How a method is declared, and found again by its name."""
