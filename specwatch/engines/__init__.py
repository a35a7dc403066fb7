"""What each inference engine says about speculation, put into Specwatch's own words.

One file holds one engine's dialect; `dialects.py` lists them. `metrics.py` reads a `/metrics`
page and `responses.py` a response, without being told which engine wrote it.
"""
