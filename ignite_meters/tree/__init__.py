"""The plain nodes behind the meters, and feeding, reading, saving and loading as functions over a tree of them."""
