"""Other packages' recommenders. RecTools needs numpy 1, so they run in an environment of their own.

`environment.py` and `roster.py` are Polyrec's side. The rest runs over there, and imports nothing of Polyrec's.
"""
