"""Play a study on a Ray cluster. The driver keeps the store, and each worker uses the ordinary `Executor`."""
