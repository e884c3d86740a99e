"""The controller's supervised child processes: the engine process and the training workers."""
