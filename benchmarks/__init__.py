"""Side-by-side measurements of streamdb and its peers. `make bench` runs them."""
