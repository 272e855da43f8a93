"""What all models behind a server share, whatever their wire format."""
