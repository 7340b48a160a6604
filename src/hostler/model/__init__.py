"""Events, requests, settings and errors. No IO."""
