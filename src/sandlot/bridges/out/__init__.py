"""What the bridges out share. They offer a world to other libraries."""
