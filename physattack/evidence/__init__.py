"""The rules of evidence: rates, grades, verdicts and slices."""
