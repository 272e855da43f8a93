"""How a model writes its calls: learned from its template, read from its replies, held to a grammar."""
