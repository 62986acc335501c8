"""The Kubernetes API, as far as Handover needs it."""
