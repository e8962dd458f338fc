"""The members that ship."""
