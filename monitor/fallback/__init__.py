"""The policy of the fallback: which pods leave their draft, and when they return.

    policy.py      the judgements on one pod, from the acceptance that evidence.py keeps
    machine.py     the state machine of a deployment; state.py is its state, kept by store.py
    controller.py  runs the machine each second, and turns its state into orders
    operations.py  its status, and the override

The acting is in collector/fallback/. It must stay apart: only the monitor sees a whole deployment,
and a pod must be able to leave a failing fallback while the monitor is away. The two share only
`Order` and `FallbackReport`, in specwatch/ingest.py.

As for any feature, the settings, metrics, alerts and command are listed with the others of their
kind, each in a `fallback.py`: in specwatch/settings/, specwatch/catalogue/, alerts/ and cli/.
"""
