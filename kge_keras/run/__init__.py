"""A run: training from facts to a folder, and the questions that the folder answers."""
