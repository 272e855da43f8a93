"""How one episode thinks: the loop, its components, dialects and strategies. It does no I/O."""
