"""Other libraries' environments, translated to the `Environment` contract."""
