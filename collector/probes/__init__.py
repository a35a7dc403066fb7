"""Fixed greedy prompts, whose acceptance does not depend on traffic. See docs/drift.md.

A *round* is every prompt once, one at a time. From the top down:

    api.py      the route by which a person or `specwatch gate` asks for probes
    runner.py   when rounds run, within the cap of budget.py
    meter.py    where a probe's acceptance is read: the tap (tickets.py), the response or counters
    sender.py   the request to the engine, with one of prompts.py; answers.py reads the response
"""
