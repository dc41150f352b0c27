"""Text towers: from a weights file to the features of prompts that hold learned vectors."""
