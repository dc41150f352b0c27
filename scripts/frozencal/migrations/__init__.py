"""All that knows what earlier releases stored.

`formats` brings a file up to date as it is read, `archives` adds what the archives of 0.1.0 lack,
and `cache` adopts the costly work in a working folder, which it finds by `cache_keys`.
"""
