"""Line framing and JSON-RPC, for the agents and the daemon alike."""
