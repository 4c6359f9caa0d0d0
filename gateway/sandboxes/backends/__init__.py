"""What runs a sandbox's container and stores its files: Docker or Kubernetes."""
