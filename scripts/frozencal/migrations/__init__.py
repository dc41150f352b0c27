"""All that knows what earlier releases stored.

`formats` brings a file up to date as it is read, and `archives` adds what those of 0.1.0 lack.
"""
