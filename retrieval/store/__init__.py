"""What has happened since training: events, changed and withdrawn items, and forgotten users.

`verbs.Store` is the way in for a writer, and `retrieval.live` for a reader. The rules stand here once, in Python. A
`backend.Backend` only keeps the data, in SQLite or in Redis.
"""
