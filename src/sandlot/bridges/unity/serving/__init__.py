"""Unity's side of the protocol: any environment, offered to a trainer as a player would offer it."""
