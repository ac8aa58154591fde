"""Static control parts: their detection, their frozen model and their dependences."""
