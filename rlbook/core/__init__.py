"""What all agents share: interface, history, spaces, evaluation and checkpoints."""
