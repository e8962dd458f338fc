"""The SavedModel, and the gRPC client and server for it."""
