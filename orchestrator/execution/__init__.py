"""Running steps as trials: their resources, their retries, and Ray."""
