"""The gRPC client and server for an export."""
