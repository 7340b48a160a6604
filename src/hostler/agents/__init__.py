"""A folder for each agent: what it is, a translator without IO, and a thin driver. `base` is the contract."""
