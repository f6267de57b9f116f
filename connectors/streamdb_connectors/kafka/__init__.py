"""`kafka://`, in both directions."""
