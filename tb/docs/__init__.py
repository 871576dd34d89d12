"""Runs the examples, and the commands and Python blocks of the README and docs/.

A new page, command or example needs no entry anywhere: it is found and run. A file that it reads needs a
line in stand_ins.py. What is too slow for every run, or cannot run here, needs one in exceptions.py.
"""
