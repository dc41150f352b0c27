"""The configuration: its schema, defaults and catalogues."""
