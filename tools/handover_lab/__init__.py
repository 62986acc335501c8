"""A local world for Handover: real Kubernetes, real HTTP and simulated AWS."""
