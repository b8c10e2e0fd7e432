"""The kit that agents and objectives are written with: `losses` and `variables`."""
