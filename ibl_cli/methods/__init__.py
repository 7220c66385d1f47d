"""The prediction methods, each behind the `Method` record of `base`."""
