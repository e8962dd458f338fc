"""Bytes to tables and back: readers, writers, atomic files and named data sets. No TensorFlow."""
