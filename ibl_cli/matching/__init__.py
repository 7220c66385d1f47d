"""Record linkage and de-duplication without labels: which rows describe the same entity."""
