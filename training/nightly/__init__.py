"""Tonight's model: checking the log, refitting, and judging the refit. `export/nightly/` then switches it in.

Start at `refitting.refit_tonight`.
"""
