"""Front ends: each lowers one kind of model to the core operations."""

# How a file starts that Git LFS has not fetched.
LFS_POINTER = b"version https://git-lfs"
