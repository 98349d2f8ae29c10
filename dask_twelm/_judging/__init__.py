"""Judge a fitted model and its labels: what it scores, and which rows deserve a look."""
