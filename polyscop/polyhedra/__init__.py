"""What islpy lacks: small helpers, safe names, and budgets that bound its work. islpy starts here."""
