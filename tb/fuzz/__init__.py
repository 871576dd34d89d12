"""Damages files that it builds itself, and passes them to the commands. `python -m tb.fuzz --help` runs it.

`mutation` changes a file's structure, `seeds` and `formats` make the files, and `runner` judges what happens.
"""
