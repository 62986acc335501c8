"""A real control plane, with stand-ins for what runs on nodes and for the controllers."""
