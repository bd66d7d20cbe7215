"""The `/bisect` bot. `steps.py` is the place to start: it takes a comment from the event to the reply.

The *operator* is whoever installs the bot and sets its flags and variables. The *commenter* is the maintainer who
writes `/bisect`. The issue and its script come from anyone, and are not trusted.
"""
