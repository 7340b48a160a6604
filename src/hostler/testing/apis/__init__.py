"""The model APIs, one codec each, without IO."""
