"""Case-based reasoning (CBR), whose cycle is retrieve, reuse, revise and retain (Aamodt and Plaza, 1994).

This package has the knowledge file, the declared similarity, reuse and revision. Retrieval is in
`neighbors.retrieval`, and retention in `model.retention`, since both serve every lazy method.
"""
