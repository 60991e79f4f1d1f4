"""The lowered program: typed scalar statements for one particle, and the passes over them."""
