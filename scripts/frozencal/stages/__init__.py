"""A module for each rule of the workflow. It reads files, calls the library and writes files."""
