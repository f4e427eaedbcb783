"""Photos from the field: manifests, plans, the importer and annotation formats."""
