"""Front ends: each lowers one kind of model to the core operations."""
