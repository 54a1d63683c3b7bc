"""What the operations' workloads share: spaces, first guesses and inputs."""
