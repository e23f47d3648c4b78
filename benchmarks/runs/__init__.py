"""econjax's side of each case, through its public API. Each function returns a `Run`."""
