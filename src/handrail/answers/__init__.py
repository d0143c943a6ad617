"""Extraction and classification: procedures that put questions to the model on forks."""
