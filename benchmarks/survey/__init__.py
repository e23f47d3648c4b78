"""The verbs on every model in `models/`, at three sizes that no benchmark is tuned to."""
