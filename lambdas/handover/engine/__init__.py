"""Takes one step of one action. Start with `lifecycle`, which holds the theory."""
