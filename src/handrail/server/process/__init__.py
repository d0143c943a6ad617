"""The model process, and its supervision from the front end."""
