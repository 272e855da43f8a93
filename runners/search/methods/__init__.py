"""The methods of `improve`. Each has `run(trials, rounds, proposals)`, and races its candidates there."""
