"""The HTTP service. `routes.py` says what it offers, and `server.py` starts it.

A request comes in through `connections.py`, and is checked in `app.py`. `dispatch.py` then has its route run in a
thread of the worker or, if `weight.py` finds it heavy, in the worker's helper process. Beside the requests, `watch.py`
looks for a new bundle, and `limiter.py` closes the connections of callers who stall.
"""
