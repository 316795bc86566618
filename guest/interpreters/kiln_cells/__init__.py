"""The runner of Python cells. It uses only what Python 3.8 has."""
