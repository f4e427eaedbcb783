"""`--dry-run`: the time and memory that a run would take, without writing anything."""
