"""The methods of `improve`. Each has `run(trials, rounds, proposals)`, and leaves its winner in the lead."""
