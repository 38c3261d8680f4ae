"""Which jobs a worker takes, holds and gives back."""
