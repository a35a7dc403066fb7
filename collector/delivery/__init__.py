"""Each record reaches the monitor, or is counted as lost. See docs/sources.md.

Records wait in the spool (spool.py) until the shipper (shipper.py) has the monitor's word for them.
The account (account.py) says how many there should have been. A *run* is one collector process,
from its start to its end; the next collector takes over what an ended run has left (runs.py).
"""
