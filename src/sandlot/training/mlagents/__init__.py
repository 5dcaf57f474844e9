"""`sandlot-learn`: the files and flags of ML-Agents' trainer, translated to and from an ordinary run."""
