"""The public Python objects, and the links that they talk over. Empty, since the quick commands import part of it."""
