"""What every method trains with: the loop, the optimisers and VAT."""
