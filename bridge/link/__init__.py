"""Decides which pieces of history are one training. It reads no file, and knows no format.

`relate.py` has the rules for two of them, and `link.py` applies those to all of a root's.
"""
