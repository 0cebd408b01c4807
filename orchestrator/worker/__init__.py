"""What each step does in a trial. Nothing here knows of Ray."""
