"""Making a bundle's index, and adding items to a bundle."""
