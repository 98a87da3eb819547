"""Where the commands start.

Polyrec's other packages have everyday names, such as `training`, which a user's own file can take. This one has not,
so it can say which file is in the way before any of them is imported.
"""
