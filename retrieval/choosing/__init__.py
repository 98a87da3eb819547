"""What the retrieve step chooses by: eligibility, scores and the budget."""
