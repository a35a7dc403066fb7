"""The relay's process. It is in the request path, so it imports little and never waits.

Each of these owns the ones under it. Calls go down, and news comes up through a callback.

    Proxy                   starts, keeps time and drains
      ClientConnection      parses one client's requests and serves them in order
        Exchange            sends one request, on a connection that it borrows from an `Upstream`
          Response          parses the answer and writes it to the client
          RequestObserver   reads a request that generates text, and reports to the collector
            StreamReader or DocumentReader, by the form of the answer

What they all share is in `ProxyState`.
"""
