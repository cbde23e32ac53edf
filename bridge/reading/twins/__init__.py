"""A training that is both in its output folder and in a tracker's store is one run.

`placing.py` finds the folder from the beginnings of both, and `joining.py` checks that and joins the two.
"""
